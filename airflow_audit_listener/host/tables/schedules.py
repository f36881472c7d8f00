"""What is due, what is going and who schedules. No query here grows with Airflow's history."""

from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Text, cast, select
from sqlalchemy.engine import Connection

from ...model.events import now
from ...model.snapshots import RunRef
from ...model.watched import SCHEDULED, Listed, RunTimes, Scheduling
from ..config import option
from . import attempts, dags
from .models import dag, dag_run, import_error, job, optional, task_instance
from .runs import LOGICAL_DATE, in_state

LATEST_RUNS = 20
_SUMMARY = dag.c["timetable_summary" if "timetable_summary" in dag.c else "schedule_interval"]
_LISTED = select(
    dag.c.dag_id,
    cast(_SUMMARY, Text),
    dag.c.is_paused,
    dags.IS_BROKEN.label("is_broken"),
    dag.c.max_active_runs,
    dag.c.next_dagrun_create_after,
    *optional(dag, "is_draining timetable_asset_gated allowed_run_types"),
).where(dags.LIVES)
_TIMES = (
    "id dag_id run_id run_type state queued_at start_date data_interval_start data_interval_end"
)
_RUNS = select(*(dag_run.c[name] for name in _TIMES.split()))


def listed(db: Connection) -> list[Listed]:
    return [
        Listed(
            dag_id,
            summary or "",
            bool(is_paused or is_draining),
            bool(is_broken),
            most,
            due_at,
            not is_gated and (types is None or SCHEDULED in types),
        )
        for dag_id, summary, is_paused, is_broken, most, due_at, is_draining, is_gated, types in (
            db.execute(_LISTED)
        )
    ]


def import_errors(db: Connection) -> dict[str, tuple[str, str]]:
    """By DAG: its file, and what Airflow has stored of the error. That is not redacted."""
    query = select(dag.c.dag_id, import_error.c.filename, import_error.c.stacktrace)
    query = query.join_from(dag, import_error, dags.OF_ITS_FILE).where(dag.c.has_import_errors)
    return {dag_id: (file, text or "") for dag_id, file, text in db.execute(query)}


def scheduling(db: Connection) -> Scheduling:
    patience = float(option("scheduler", "scheduler_health_check_threshold") or 30)
    latest = select(job.c.state, job.c.start_date, job.c.latest_heartbeat)
    latest = latest.where(job.c.job_type == "SchedulerJob", job.c.latest_heartbeat.is_not(None))
    rows = db.execute(latest.order_by(job.c.latest_heartbeat.desc()).limit(50)).all()
    stale = now() - timedelta(seconds=patience)
    starts = (start for state, start, heard in rows if state == "running" and heard > stale)
    return Scheduling(rows[0].latest_heartbeat if rows else None, min(starts, default=None))


def unfinished(db: Connection) -> list[RunTimes]:
    states = ("running", "queued")
    return [run for state in states for run in _runs(db, _RUNS.where(in_state(state)))]


def latest_runs(db: Connection, dag_id: str, until: datetime | None = None) -> list[RunTimes]:
    """By logical date, newest first."""
    is_early = until >= LOGICAL_DATE if until else LOGICAL_DATE.is_not(None)
    query = _RUNS.filter_by(dag_id=dag_id).where(is_early)
    return _runs(db, query.order_by(LOGICAL_DATE.desc()).limit(LATEST_RUNS))


def queued_before(db: Connection, time: datetime) -> list[Any]:
    query = attempts.LIVE.add_columns(task_instance.c.dag_id, task_instance.c.run_id)
    query = query.where(task_instance.c.state == "queued", task_instance.c.queued_dttm < time)
    return list(db.execute(query))


def _runs(db: Connection, query: Any) -> list[RunTimes]:
    return [RunTimes(RunRef(*row[:3]), *row[3:]) for row in db.execute(query)]
