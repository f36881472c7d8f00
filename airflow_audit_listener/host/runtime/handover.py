"""The hand-over's way out of an Airflow 3 task process: a Variable, or an XCom stored directly.

The API server stores a Variable in half the time, but only an XCom is private to its DAG.
"""

import functools
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...model.notes import Note
from .. import keys
from ..config import AIRFLOW, option
from .hooks import key_of_task, state_of

_BREAKS_A_URL = re.compile(r"[/?#%]|^\.\.?$")  # Airflow puts the run id in the XCom's path as it is
# The API server would ask it about each Variable.
_HAS_SECRETS_BACKEND = bool(option("secrets", "backend") or option("workers", "secrets_backend"))

_spare_line: int | None = None


def push(ti: Any, note: Note) -> None:
    from airflow.sdk.execution_time import comms, task_runner

    is_poke = state_of(ti) == "up_for_reschedule"
    gets_deleted = is_poke or (state_of(ti) == "up_for_retry" and AIRFLOW.retry_deletes_xcoms)
    is_a_test = not hasattr(task_runner.SUPERVISOR_COMMS, "socket")  # no courier may collect it
    suits_an_xcom = note.has_own_text or _HAS_SECRETS_BACKEND or is_a_test
    if (
        suits_an_xcom
        and _backend_ignores_it()
        and not (gets_deleted or _BREAKS_A_URL.search(ti.run_id))
    ):
        key = f"{keys.HANDOVER}{ti.try_number}-{time.time_ns()}"
        task_runner._xcom_push_to_db(ti, key, note.encode())
        return
    # A poke that has nothing new to name replaces the one before, so they do not pile up.
    serial = note.topics if is_poke else time.time_ns()
    key = f"{keys.variable_prefix(ti.dag_id, ti.run_id)}0{key_of_task(ti)}-{serial}"
    about = "On its way to the audit journal, which then deletes it."
    answer = task_runner.SUPERVISOR_COMMS.send(
        comms.PutVariable(key=key, value=note.encode(), description=about)
    )
    if isinstance(answer, comms.ErrorResponse):
        raise OSError(answer.error)


@contextmanager
def holding_the_line() -> Iterator[None]:
    """A task's line to its supervisor is its standard input, which the builtin `exit()` closes."""
    global _spare_line
    runner = sys.modules.get("airflow.sdk.execution_time.task_runner")
    line = getattr(getattr(runner, "SUPERVISOR_COMMS", None), "socket", None)
    _spare_line = os.dup(0) if line and line.fileno() == 0 else None
    try:
        yield
    finally:
        if _spare_line is not None:
            os.close(_spare_line)
        _spare_line = None


def mend_the_line() -> None:
    if _spare_line is not None:
        try:
            os.fstat(0)
        except OSError:
            os.dup2(_spare_line, 0)


@functools.cache
def _backend_ignores_it() -> bool:
    """The next try may pass our XCom to the backend's `purge()`, which could fail it."""
    if not AIRFLOW.retry_deletes_xcoms:
        return True
    from airflow.sdk.execution_time.xcom import XCom

    return all(method.__qualname__.startswith("BaseXCom.") for method in (XCom.purge, XCom.delete))
