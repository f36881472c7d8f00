"""The hand-overs that wait in Airflow's tables. Whose each one is follows from its row."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import bindparam, delete, null, select
from sqlalchemy.engine import Connection

from ...model.snapshots import RunRef
from ...plumbing.batching import BOUND_VALUES, batches
from .. import keys
from ..config import AIRFLOW
from .models import bound, of_run, variable, xcom
from .models import task_instance as live

_AMONG: Any = bindparam("keys", expanding=True)
_VARIABLES = select(variable.c.key, variable.c.val, variable.c.is_encrypted).order_by(variable.c.id)
_VARIABLES = _VARIABLES.where(variable.c.key.between(bindparam("first"), bindparam("last")))
_DELETE_VARIABLES = delete(variable).where(variable.c.key.in_(_AMONG))
_XCOMS: Any = select(xcom.c.key, xcom.c.value).where(xcom.c.key.startswith(keys.HANDOVER))
if AIRFLOW.has_one_table_of_tries:
    _XCOMS = _XCOMS.add_columns(live.c.id, live.c.task_id, live.c.region_index)
    _XCOMS = _XCOMS.where(xcom.c.task_instance_id == live.c.id, of_run(live))
    _OF_RUN = xcom.c.task_instance_id.in_(select(live.c.id).where(of_run(live)))
else:
    _OF_RUN = of_run(xcom)
    _XCOMS = _XCOMS.add_columns(null(), xcom.c.task_id, xcom.c.map_index).where(_OF_RUN)
_XCOMS = _XCOMS.order_by(xcom.c.key)
_DELETE_XCOMS = delete(xcom).where(_OF_RUN, xcom.c.key.in_(_AMONG))


class Stored(NamedTuple):
    note_key: str
    body: object
    key: str
    is_variable: bool = False


def read(db: Connection, ref: RunRef) -> list[Stored]:
    return _variables(db, ref) + _xcoms(db, ref) if AIRFLOW.has_task_sdk else []


def _xcoms(db: Connection, ref: RunRef) -> list[Stored]:
    return [
        Stored(keys.of_attempt(airflow_id, task_id, map_index, keys.try_in(key)), value, key)
        for key, value, airflow_id, task_id, map_index in db.execute(_XCOMS, bound(ref))
    ]


def _variables(db: Connection, ref: RunRef) -> list[Stored]:
    from airflow.models.crypto import get_fernet

    prefix = keys.variable_prefix(ref.dag_id, ref.run_id)
    return [
        Stored(
            keys.attempt_in(row.key),
            get_fernet().decrypt(row.val.encode()).decode() if row.is_encrypted else row.val,
            row.key,
            is_variable=True,
        )
        for row in db.execute(_VARIABLES, {"first": f"{prefix}0", "last": f"{prefix}1"})
    ]


def remove(db: Connection, ref: RunRef, spent: Sequence[Stored]) -> None:
    _remove_variables(db, (one.key for one in spent if one.is_variable))
    for batch in batches((one.key for one in spent if not one.is_variable), BOUND_VALUES):
        db.execute(_DELETE_XCOMS, bound(ref) | {"keys": batch})


def remove_orphans(db: Connection, awaited: Iterable[RunRef], before: datetime) -> None:
    """An XCom goes with its run. A Variable stays, if that was deleted or never looked at."""
    prefixes = {keys.variable_prefix(ref.dag_id, ref.run_id) for ref in awaited}
    ours = db.scalars(select(variable.c.key).where(variable.c.key.startswith(keys.HANDOVER)))
    old = (key for key in ours.all() if keys.was_made_before(key, before))
    _remove_variables(db, (key for key in old if keys.prefix_in(key) not in prefixes))


def _remove_variables(db: Connection, names: Iterable[str]) -> None:
    for batch in batches(names, BOUND_VALUES):
        db.execute(_DELETE_VARIABLES, {"keys": batch})
