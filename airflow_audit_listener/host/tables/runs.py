"""Finds and reads DAG runs."""

import json
from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import String, bindparam, case, cast, func, literal_column, null, select, union_all
from sqlalchemy.engine import Connection

from ...model import ids
from ...model.events import now
from ...model.snapshots import Code, Run, RunRef
from ...model.stored import Details
from .. import keys, traces
from ..config import AIRFLOW, native_tracing
from ..secrets import redact
from .attempts import FINISHED, MOVED_AT
from .models import RUN_COLUMNS, bound, dag_run, of_run, optional, task_instance

_CONF_KEYS = 100
_HINTED = ("running", "success", "failed")
LOGICAL_DATE = dag_run.c["logical_date" if AIRFLOW.has_renamed_columns else "execution_date"]
_REF = (dag_run.c.id, dag_run.c.dag_id, dag_run.c.run_id)
_TASK = task_instance.c
_OF_RUN = (_TASK.dag_id == dag_run.c.dag_id) & (_TASK.run_id == dag_run.c.run_id)


def in_state(state: str) -> Any:
    return dag_run.c.state == literal_column(f"'{state}'")  # a bound value misses the partial index


def _fingerprint() -> Any:
    """A subquery, which has one value: for a join, planners may choose to scan all history."""
    states = (_TASK.state == "running", _TASK.state.in_(sorted(FINISHED)))
    counts = (func.count(case((is_in, 1))) for is_in in states)
    text: Any = cast(func.count(), String)
    for part in (*counts, func.count(_TASK.pid), func.sum(_TASK.try_number), func.max(MOVED_AT)):
        text += " " + func.coalesce(cast(part, String), "")
    return select(text).where(_OF_RUN).scalar_subquery()


_UNFINISHED = union_all(
    select(*_REF, dag_run.c.clear_number, _fingerprint()).where(in_state("running")),
    select(*_REF, dag_run.c.clear_number, null()).where(in_state("queued")),
)
_RUN = select(
    *(dag_run.c[name] for name in RUN_COLUMNS.split()),
    LOGICAL_DATE.label("logical_date"),
    *optional(dag_run, "partition_key triggering_user_name context_carrier created_dag_version_id"),
    *optional(dag_run, "triggered_by bundle_version dag_hash"),
).where(dag_run.c.id == bindparam("number"), of_run(dag_run))
_CONF = select(dag_run.c.conf).where(dag_run.c.id == bindparam("number"))
_NAMED = select(*_REF).where(of_run(dag_run))
_NEWEST_ID = select(func.max(dag_run.c.id))


class Progress(NamedTuple):
    """Of a running run. It changes when a task moves on."""

    attempts: int
    fingerprint: str


def unfinished(db: Connection) -> dict[RunRef, Progress | None]:
    """None for a queued run."""
    return {
        RunRef(number, dag_id, run_id): text and Progress(int(text.split()[0]), f"{clears} {text}")
        for number, dag_id, run_id, clears, text in db.execute(_UNFINISHED).all()
    }


def newest_id(db: Connection) -> int:
    return db.scalar(_NEWEST_ID) or 0


def created_after(db: Connection, watermark: int) -> set[RunRef]:
    return _refs(db, select(*_REF).where(dag_run.c.id > watermark))


def named(db: Connection, names: Collection[tuple[str, str]]) -> set[RunRef]:
    found = (db.execute(_NAMED, {"dag": dag_id, "run": run_id}) for dag_id, run_id in names)
    return {RunRef(*row) for rows in found for row in rows}


def logical_date(db: Connection, dag_id: str, run_id: str) -> datetime | None:
    query = select(LOGICAL_DATE).filter_by(dag_id=dag_id, run_id=run_id)
    found: datetime | None = db.scalar(query)
    return found


def changed_since(db: Connection, since: datetime, dag_id: str | None = None) -> set[RunRef]:
    """Scans history, of one DAG or of all: these times have no index."""
    runs = select(*_REF).where(dag_run.c.updated_at >= since)
    tasks = select(*_REF).join(task_instance, _OF_RUN).where(_TASK.updated_at >= since)
    only = [dag_run.c.dag_id == dag_id] if dag_id else []
    return _refs(db, runs.where(*only)) | _refs(db, tasks.where(*only).distinct())


def ended_between(db: Connection, first: datetime, last: datetime) -> list[RunRef]:
    query = select(*_REF).where(dag_run.c.end_date >= first, dag_run.c.end_date < last)
    return sorted(_refs(db, query))


def read(db: Connection, ref: RunRef) -> Run | None:
    """None if the run was deleted."""
    row = db.execute(_RUN, bound(ref)).first()
    if row is None:
        return None
    trace = traces.carried(row.context_carrier)
    carrier_will_come = not trace and AIRFLOW.fills_carrier_late and native_tracing()
    return Run(
        ref=ref,
        state="queued" if carrier_will_come and row.state == "running" else row.state,
        clear_number=row.clear_number,
        run_type=row.run_type,
        logical_date=row.logical_date,
        data_interval_start=row.data_interval_start,
        data_interval_end=row.data_interval_end,
        partition_key=row.partition_key,
        queued_at=row.queued_at,
        started_at=row.start_date,
        ended_at=row.end_date,
        changed_at=row.updated_at or row.end_date or now(),
        triggered_by=row.triggering_user_name,
        triggered_in=row.triggered_by and row.triggered_by.name.lower(),
        trace=trace or traces.derived(ref.dag_id, ref.run_id, row.start_date),
        note_keys={s: keys.of_run(row.id, row.clear_number, s) for s in _HINTED},
        id_may_be_reused=not AIRFLOW.has_attempt_ids and db.dialect.name == "sqlite",
        dag_version_id=row.created_dag_version_id and str(row.created_dag_version_id),
        pinned=Code(dag_version=row.dag_hash, bundle_version=row.bundle_version),
    )


def conf(db: Connection, ref: RunRef, secret: str) -> Details:
    """Its keys, and a digest by which equal inputs can be recognised."""
    found = db.scalar(_CONF, bound(ref))
    if not found or not isinstance(found, dict):
        return Details()
    plain = json.loads(json.dumps(found, default=str, skipkeys=True))  # Airflow 2 keeps a pickle
    names = [redact(name, 250) for name in sorted(plain)[:_CONF_KEYS]]
    digest = ids.keyed(secret, json.dumps(plain, sort_keys=True))
    cut = Details(cut=["conf_keys"]) if len(plain) > _CONF_KEYS else Details()
    return Details(conf_keys=names, conf_digest=digest) | cut


def _refs(db: Connection, query: Any) -> set[RunRef]:
    return {RunRef(*row) for row in db.execute(query)}
