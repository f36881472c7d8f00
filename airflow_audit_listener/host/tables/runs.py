"""Finds and reads DAG runs."""

import json
from collections.abc import Collection, Hashable
from datetime import datetime
from typing import Any

from sqlalchemy import bindparam, func, literal_column, select, union_all
from sqlalchemy.engine import Connection

from ...model import ids
from ...model.events import now
from ...model.snapshots import Code, Run, RunRef
from ...model.stored import Details
from .. import keys, traces
from ..config import AIRFLOW, native_tracing
from ..secrets import redact
from .models import RUN_COLUMNS, dag_run, of_run, optional, task_instance

_CONF_KEYS = 100
_ENDINGS = ("success", "failed")
LOGICAL_DATE = dag_run.c["logical_date" if AIRFLOW.has_renamed_columns else "execution_date"]
_REF = (dag_run.c.id, dag_run.c.dag_id, dag_run.c.run_id)
_OF_RUN = of_run(task_instance, dag_run.c)


def in_state(state: str) -> Any:
    return dag_run.c.state == literal_column(f"'{state}'")  # a bound value misses the partial index


_UNFINISHED = union_all(
    *(
        select(*_REF, dag_run.c.state, dag_run.c.clear_number).where(in_state(state))
        for state in ("queued", "running")
    )
)
_PROGRESS = (
    select(
        task_instance.c.state,
        func.count(),
        func.sum(task_instance.c.try_number),
        func.count(task_instance.c.pid),
    )
    .filter_by(dag_id=bindparam("dag_id"), run_id=bindparam("run_id"))
    .group_by(task_instance.c.state)
    .order_by(task_instance.c.state)
)
_RUN = select(
    *(dag_run.c[name] for name in RUN_COLUMNS.split()),
    LOGICAL_DATE.label("logical_date"),
    *optional(dag_run, "partition_key triggering_user_name context_carrier created_dag_version_id"),
    *optional(dag_run, "triggered_by bundle_version dag_hash"),
)


def unfinished(db: Connection) -> dict[RunRef, Hashable]:
    """Queued runs, and running ones with a fingerprint that changes when a task moves on."""
    found: dict[RunRef, Hashable] = {}
    for *ref, state, clear_number in db.execute(_UNFINISHED).all():
        fingerprint = None
        if state == "running":
            # One indexed query a run: for a join, planners may choose to scan all history.
            progress = db.execute(_PROGRESS, {"dag_id": ref[1], "run_id": ref[2]})
            fingerprint = (clear_number, *map(tuple, progress))
        found[RunRef(*ref)] = fingerprint
    return found


def newest_id(db: Connection) -> int:
    return db.scalar(select(func.max(dag_run.c.id))) or 0


def created_after(db: Connection, watermark: int) -> set[RunRef]:
    return _refs(db, select(*_REF).where(dag_run.c.id > watermark))


def named(db: Connection, names: Collection[tuple[str, str]]) -> set[RunRef]:
    queries = (select(*_REF).filter_by(dag_id=name[0], run_id=name[1]) for name in names)
    return {ref for query in queries for ref in _refs(db, query)}


def logical_date(db: Connection, dag_id: str, run_id: str) -> datetime | None:
    query = select(LOGICAL_DATE).filter_by(dag_id=dag_id, run_id=run_id)
    found: datetime | None = db.scalar(query)
    return found


def changed_since(db: Connection, since: datetime, dag_id: str | None = None) -> set[RunRef]:
    """Scans history, of one DAG or of all: these times have no index."""
    runs = select(*_REF).where(dag_run.c.updated_at >= since)
    tasks = select(*_REF).join(task_instance, _OF_RUN).where(task_instance.c.updated_at >= since)
    only = [dag_run.c.dag_id == dag_id] if dag_id else []
    return _refs(db, runs.where(*only)) | _refs(db, tasks.where(*only).distinct())


def ended_between(db: Connection, first: datetime, last: datetime) -> list[RunRef]:
    query = select(*_REF).where(dag_run.c.end_date >= first, dag_run.c.end_date < last)
    return sorted(_refs(db, query))


def read(db: Connection, ref: RunRef) -> Run | None:
    """None if the run was deleted."""
    row = db.execute(_RUN.filter_by(**ref._asdict())).first()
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
        note_keys={s: keys.of_run(row.id, row.clear_number, s) for s in {row.state, *_ENDINGS}},
        id_may_be_reused=not AIRFLOW.has_attempt_ids and db.dialect.name == "sqlite",
        dag_version_id=row.created_dag_version_id and str(row.created_dag_version_id),
        pinned=Code(dag_version=row.dag_hash, bundle_version=row.bundle_version),
    )


def conf(db: Connection, ref: RunRef, secret: str) -> Details:
    """Its keys, and a digest by which equal inputs can be recognised."""
    found = db.scalar(select(dag_run.c.conf).filter_by(id=ref.id))
    if not found or not isinstance(found, dict):
        return Details()
    plain = json.loads(json.dumps(found, default=str, skipkeys=True))  # Airflow 2 keeps a pickle
    names = [redact(name, 250) for name in sorted(plain)[:_CONF_KEYS]]
    digest = ids.keyed(secret, json.dumps(plain, sort_keys=True))
    cut = Details(cut=["conf_keys"]) if len(plain) > _CONF_KEYS else Details()
    return Details(conf_keys=names, conf_digest=digest) | cut


def _refs(db: Connection, query: Any) -> set[RunRef]:
    return {RunRef(*row) for row in db.execute(query)}
