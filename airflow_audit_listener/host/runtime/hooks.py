"""Reads the objects that Airflow passes to listener hooks, without touching its ORM session."""

from typing import Any

from ...model import ids
from ...model.snapshots import Trace
from .. import keys, traces
from ..config import AIRFLOW, settings


def is_own_process(ti: Any, error: object) -> bool:
    """Whether an end hook with no start hook before it is in the task's process."""
    if AIRFLOW.has_task_sdk:
        return not hasattr(ti, "_sa_instance_state")
    return isinstance(error, BaseException)


def runs_in_a_command(ti: Any) -> bool:
    """On Airflow 2: under `dags test`, say, and not under an executor."""
    return ti.job_id is None


def state_of(ti: Any) -> str | None:
    state = getattr(ti, "state", None)
    return getattr(state, "value", state)


def identify(ti: Any) -> tuple[str, Trace]:
    """The attempt id and trace that the courier will compute for this task instance."""
    run = ti._ti_context_from_server.dag_run if AIRFLOW.has_task_sdk else ti.dag_run
    row_id = str(ti.id) if AIRFLOW.has_attempt_ids else run.id
    attempt_id = ids.attempt_id(
        settings().deployment, ti.dag_id, ti.run_id, ti.task_id, _index(ti), ti.try_number, row_id
    )
    trace = traces.carried(getattr(ti, "context_carrier", None))
    return attempt_id, trace or traces.derived(ti.dag_id, ti.run_id, run.start_date)


def key_of_task(ti: Any) -> str:
    return keys.of_attempt(getattr(ti, "id", None), ti.task_id, _index(ti), ti.try_number)


def key_of_run(run: Any) -> str:
    return keys.of_run(run.id, run.clear_number, state_of(run))


def _index(ti: Any) -> int:
    return -1 if ti.map_index is None else int(ti.map_index)
