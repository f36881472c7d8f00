"""The hand-overs that wait in Airflow's tables. Whose each one is follows from its row."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import delete, null, select
from sqlalchemy.engine import Connection

from ...model.snapshots import RunRef
from ...plumbing.batching import BOUND_VALUES, batches
from .. import keys
from ..config import AIRFLOW
from . import models
from .models import task_instance as live
from .models import variable, xcom


class Stored(NamedTuple):
    note_key: str
    body: object
    key: str
    is_variable: bool = False


def read(db: Connection, ref: RunRef) -> list[Stored]:
    """Each attempt's, in the order in which they were made."""
    return _variables(db, ref) + _xcoms(db, ref) if AIRFLOW.has_task_sdk else []


def _xcoms(db: Connection, ref: RunRef) -> list[Stored]:
    ours = select(xcom.c.key, xcom.c.value).where(xcom.c.key.startswith(keys.HANDOVER))
    if AIRFLOW.has_one_table_of_tries:
        query = ours.add_columns(live.c.id, live.c.task_id, live.c.region_index)
        query = query.where(xcom.c.task_instance_id == live.c.id, models.of_run(live, ref))
    else:
        query = ours.add_columns(null(), xcom.c.task_id, xcom.c.map_index)
        query = query.where(models.of_run(xcom, ref))
    return [
        Stored(keys.of_attempt(airflow_id, task_id, map_index, keys.try_in(key)), value, key)
        for key, value, airflow_id, task_id, map_index in db.execute(query.order_by(xcom.c.key))
    ]


def _variables(db: Connection, ref: RunRef) -> list[Stored]:
    from airflow.models.crypto import get_fernet

    prefix = keys.variable_prefix(ref.dag_id, ref.run_id)
    query = select(variable).where(variable.c.key.between(f"{prefix}0", f"{prefix}1"))
    return [
        Stored(
            keys.attempt_in(row.key),
            get_fernet().decrypt(row.val.encode()).decode() if row.is_encrypted else row.val,
            row.key,
            is_variable=True,
        )
        for row in db.execute(query.order_by(variable.c.id))
    ]


def remove(db: Connection, ref: RunRef, spent: Sequence[Stored]) -> None:
    for batch in batches((one.key for one in spent if one.is_variable), BOUND_VALUES):
        db.execute(delete(variable).where(variable.c.key.in_(batch)))
    for batch in batches((one.key for one in spent if not one.is_variable), BOUND_VALUES):
        if AIRFLOW.has_one_table_of_tries:
            of_run = xcom.c.task_instance_id.in_(select(live.c.id).where(models.of_run(live, ref)))
        else:
            of_run = models.of_run(xcom, ref)
        db.execute(delete(xcom).where(of_run, xcom.c.key.in_(batch)))
