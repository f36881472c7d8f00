"""The hand-over's way out of an Airflow 3 task process: an XCom of ours, stored directly."""

import functools
import time
from typing import Any

from .config import VERSION, option

KEY_PREFIX = "audit-handover-"
TASKS_REACH_DATABASE = VERSION < (3, 0)


def push(ti: Any, body: str) -> None:
    from airflow.sdk.execution_time.task_runner import _xcom_push_to_db

    _xcom_push_to_db(ti, f"{KEY_PREFIX}{ti.try_number}-{time.time_ns()}", body)


def try_of(key: str) -> str:
    return key.removeprefix(KEY_PREFIX).partition("-")[0]


@functools.cache
def is_safe() -> bool:
    """Up to 3.3 the next try passes our XCom to the backend's `purge()`, which could fail it."""
    if TASKS_REACH_DATABASE or VERSION >= (3, 4):
        return True
    from airflow.sdk.execution_time.xcom import XCom

    return str(XCom.purge.__qualname__) == "BaseXCom.purge" and (
        str(XCom.delete.__qualname__) == "BaseXCom.delete"
    )


@functools.cache
def seconds_allowed(outcome: str, retrying: bool) -> float:
    """How long after its state was committed a task's process may still hand over."""
    committed_first = outcome == "success" or (
        outcome == "skipped" if VERSION < (3, 0) else retrying and VERSION < (3, 4)
    )
    if not (committed_first and is_safe()):
        return 0
    return float(option("core", "task_success_overtime") or 20) + 5
