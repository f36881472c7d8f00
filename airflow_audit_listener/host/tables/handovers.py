"""The hand-overs that wait in Airflow's tables. Whose each one is follows from its row."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import delete, null, select
from sqlalchemy.engine import Connection

from ...model.snapshots import RunRef
from ...plumbing.batching import BOUND_VALUES, batches
from ..runtime import handover
from ..runtime.hooks import attempt_key
from .models import ONE_TABLE_OF_TRIES, variable, xcom
from .models import task_instance as live


class Stored(NamedTuple):
    note_key: str
    body: object
    key: str
    is_variable: bool = False


def read(db: Connection, ref: RunRef) -> list[Stored]:
    """Each attempt's, in the order in which they were made."""
    return [] if handover.TASKS_REACH_DATABASE else _variables(db, ref) + _xcoms(db, ref)


def _of(table: Any, ref: RunRef) -> Any:
    return (table.c.dag_id == ref.dag_id) & (table.c.run_id == ref.run_id)


def _xcoms(db: Connection, ref: RunRef) -> list[Stored]:
    ours = select(xcom.c.key, xcom.c.value).where(xcom.c.key.startswith(handover.KEY_PREFIX))
    if ONE_TABLE_OF_TRIES:
        query = ours.add_columns(live.c.id, live.c.task_id, live.c.region_index)
        query = query.join_from(live, xcom, xcom.c.task_instance_id == live.c.id).where(
            _of(live, ref)
        )
    else:
        query = ours.add_columns(null(), xcom.c.task_id, xcom.c.map_index)
        query = query.where(_of(xcom, ref))
    return [
        Stored(attempt_key(airflow_id, task_id, map_index, handover.try_of(key)), value, key)
        for key, value, airflow_id, task_id, map_index in db.execute(query.order_by(xcom.c.key))
    ]


def _variables(db: Connection, ref: RunRef) -> list[Stored]:
    from airflow.models.crypto import get_fernet

    prefix = handover.variable_prefix(ref.dag_id, ref.run_id)
    query = select(variable).where(variable.c.key.between(f"{prefix}0", f"{prefix}1"))
    return [
        Stored(
            handover.attempt_key_of(row.key),
            get_fernet().decrypt(row.val.encode()).decode() if row.is_encrypted else row.val,
            row.key,
            is_variable=True,
        )
        for row in db.execute(query.order_by(variable.c.id))
    ]


def remove(db: Connection, ref: RunRef, spent: Sequence[Stored]) -> None:
    for keys in batches((one.key for one in spent if one.is_variable), BOUND_VALUES):
        db.execute(delete(variable).where(variable.c.key.in_(keys)))
    for keys in batches((one.key for one in spent if not one.is_variable), BOUND_VALUES):
        if ONE_TABLE_OF_TRIES:
            of_run = xcom.c.task_instance_id.in_(select(live.c.id).where(_of(live, ref)))
        else:
            of_run = _of(xcom, ref)
        db.execute(delete(xcom).where(of_run, xcom.c.key.in_(keys)))
