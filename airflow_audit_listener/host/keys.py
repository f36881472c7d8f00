"""The keys under which `runtime` leaves things in Airflow, and `tables` finds them."""

import re
from datetime import datetime

from ..model import ids
from .config import AIRFLOW

HANDOVER = "audit-handover-"
HEARTBEAT = "audit_mail_heartbeat"
# In `default_args`, the one place for our data that reaches the serialized DAG on every version.
MUTED = "audit_muted_task_ids"


def of_attempt(airflow_id: object, task_id: str, map_index: int, try_number: int | str) -> str:
    """Joins a note to its attempt."""
    by_place = f"{task_id}/{map_index}/{try_number}"
    return ids.digest(str(airflow_id) if AIRFLOW.has_one_table_of_tries else by_place)


def of_run(dag_run_id: int, clear_number: int, state: str | None) -> str:
    return ids.digest(dag_run_id, clear_number, state)


def variable_prefix(dag_id: str, run_id: str) -> str:
    """Keys go on with 0, so that they lie between this and 1 in every collation."""
    return f"{HANDOVER}{ids.digest(dag_id, run_id)}-"


def prefix_in(variable_key: str) -> str:
    return f"{HANDOVER}{variable_key.split('-')[2]}-"


def was_made_before(variable_key: str, time: datetime) -> bool:
    """That of a poke does not say."""
    nanoseconds = re.search(r"-([0-9]{19})$", variable_key)
    return bool(nanoseconds and int(nanoseconds[1]) < time.timestamp() * 1e9)


def attempt_in(variable_key: str) -> str:
    return variable_key.split("-")[3][1:]


def try_in(xcom_key: str) -> str:
    return xcom_key.removeprefix(HANDOVER).partition("-")[0]
