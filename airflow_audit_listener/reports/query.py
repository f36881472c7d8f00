"""Runs a report over the journal. Its SQL sees only the rows in scope, found through indexes."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from sqlalchemy import bindparam, select, text
from sqlalchemy.engine import Connection

from ..host.database import UtcDateTime
from ..journal import schema
from ..model.changes import NO_RUN
from ..model.events import now
from .catalog import CHARTS, FACTOR, PREVIOUS, REPORTS, ended_by_itself, errors, sql_of, thresholds

HIDDEN = "(needs the right to read this DAG's logs)"
_QUERIES = REPORTS | CHARTS
_COLUMNS = (
    "attempt_id deployment dag_id task_id run_id map_index try_number phase status will_retry "
    "data_interval_start data_interval_end event_time started_at ended_at duration_sec queued_sec "
    "run_delay_sec hostname pool queue trace_id actor rows_written next_due_at "
    "dag_version bundle_name bundle_version owner details"
)
_EARLIER_SUCCESS_OF_T = (
    "j.dag_id = t.dag_id AND j.task_id = t.task_id AND j.map_index = t.map_index "
    "AND j.status = 'SUCCESS' AND j.event_time < :since "
    "AND j.phase = 'END' AND j.duration_sec IS NOT NULL"
)
_PICKS = {"task": "task_id = :task", "run": "run_id = :run", "status": "status IN :status"}
_TIME_SUFFIXES = ("_at", "_time", "_seen", "interval_start", "interval_end", "logical_date")
_COUNTS = (
    "failed_tries",
    "expected_low",
    "expected_high",
    "fewest_rows",
    "most_rows",
    "total_rows",
)


@dataclass(frozen=True, kw_only=True)
class Scope:
    since: datetime
    dags: Collection[str] | None = None  # None: all
    hide_errors_of: Collection[str] = ()
    task: str | None = None
    tasks: Collection[str] = ()  # these alone
    run: str | None = None
    status: Collection[str] = ()
    loads: Collection[int] = ()  # of `volumes`: these alone
    is_strict: bool = False  # of `volumes`: quick, and flags more loads with rows, but never fewer
    only_retries: bool = False  # of `flaky`: quick, but `passes` counts only those on a retry
    factor: float = FACTOR
    previous: int = PREVIOUS
    limit: int | None = None


def known_dags(db: Connection) -> list[str]:
    changed = select(schema.event.c.dag_id).filter_by(run_key=NO_RUN)  # it may never have run
    return list(filter(None, db.execute(select(schema.run.c.dag_id).union(changed)).scalars()))


def known_runs(db: Connection, dags: Collection[str], run_id: str) -> list[str]:
    """That one, if it is there; else some that it may stand for."""
    runs = select(schema.run.c.run_id).where(schema.run.c.dag_id.in_(dags))
    deleted = select(schema.event.c.run_id).filter_by(run_key=NO_RUN, run_id=run_id)
    if db.scalar(runs.filter_by(run_id=run_id).limit(1)) or db.scalar(deleted.limit(1)):
        return [run_id]
    return list(
        set(db.execute(runs.order_by(schema.run.c.dag_run_id.desc()).limit(1000)).scalars())
    )


def known_tasks(db: Connection, dags: Collection[str]) -> list[str]:
    tasks = select(schema.event.c.task_id).where(schema.event.c.dag_id.in_(dags)).distinct()
    return list(filter(None, db.execute(tasks).scalars()))


def reach(db: Connection, since: datetime, rows: int, *where: Any) -> datetime:
    """`since`, or a later time if more than so many events lie behind it."""
    time = schema.event.c.event_time
    latest = select(time).where(time >= since, *where).order_by(time.desc())
    return db.scalar(latest.offset(rows).limit(1)) or since


def run_report(
    db: Connection, name: str, scope: Scope
) -> tuple[list[str], Iterator[dict[str, Any]]]:
    """The column names, and the rows."""
    report = _QUERIES[name]
    numbers = thresholds(scope.factor, scope.previous)
    bound = {key: f":{key}" for key in ("now", *numbers)}
    inner = sql_of(name, db.dialect.name, _sources(db, name, scope) | bound)
    where = f"{report.time} >= :since" if report.time else "1 = 1"
    where += "".join(f" AND {_PICKS[one]}" for one in report.picks.split() if getattr(scope, one))
    sql = f"SELECT * FROM (\n{inner}\n) AS report WHERE {where} ORDER BY {report.order}"
    sql += " LIMIT :limit" if scope.limit else ""
    plain = {
        "hidden_text": HIDDEN,
        "task": scope.task,
        "run": scope.run,
        "limit": scope.limit,
        **numbers,
    }
    binds = [
        bindparam("since", now() if name == "running" else scope.since, UtcDateTime),
        bindparam("now", now(), UtcDateTime),
        bindparam("dags", list(scope.dags or [""]), expanding=True),
        bindparam("only_tasks", list(scope.tasks), expanding=True),
        bindparam("hidden_dags", list(scope.hide_errors_of), expanding=True),
        bindparam("status", list(scope.status), expanding=True),
        bindparam("loads", list(scope.loads), expanding=True),
        *(bindparam(key, value) for key, value in plain.items()),
    ]
    query = text(sql).bindparams(*(bind for bind in binds if f":{bind.key}" in sql))
    if db.dialect.name == "postgresql":  # compiling these takes longer than running them
        db.execute(text("SET LOCAL jit = off"))
    result = db.execute(query.execution_options(stream_results=not scope.limit))
    names = list(result.keys())
    return names, ({n: _plain(n, v) for n, v in zip(names, row, strict=True)} for row in result)


def _sources(db: Connection, name: str, scope: Scope) -> dict[str, Any]:
    tables = (schema.event, schema.run, schema.incident, schema.load)
    event, run, incident, load = map(db.dialect.identifier_preparer.format_table, tables)
    columns = [f"j.{column}" for column in _COLUMNS.split()]
    for column, value in (errors("j.cause", "j.example") | {"error_type": "j.error_type"}).items():
        hide = "WHEN j.dag_id IN :hidden_dags AND j.error_type IS NOT NULL THEN :hidden_text"
        shown = f"CASE {hide} ELSE {value} END" if scope.hide_errors_of else value
        columns.append(f"{shown} AS {column}")
    rows = f"SELECT {', '.join(columns)} FROM {event} AS j"

    dags = "1 = 1" if scope.dags is None else "j.dag_id IN :dags"
    if scope.run and "run" in _QUERIES[name].reads:
        dags += " AND j.run_id = :run"
    tasks = "j.task_id = :task" if scope.task else "j.task_id IS NOT NULL"
    tasks += " AND j.task_id IN :only_tasks" * bool(scope.tasks)
    if name == "volumes":
        wanted = "j.id IN :loads" if scope.loads else f"{dags} AND {tasks} AND j.ended_at >= :since"
        values = {"table": load, "is_wanted": wanted, "is_strict": scope.is_strict}
        return values | {"loads": f"(\n{sql_of('loads', db.dialect.name, values)}\n)"}
    recent = "j.event_time >= :since"
    if name == "running":  # however long ago it started
        recent = f"j.run_key IN (SELECT run_key FROM {run} WHERE is_open = TRUE)"
    of_attempts = f"{dags} AND {tasks} AND {recent}"
    of_attempts += " AND (j.status = 'FAILED' OR j.try_number > 1)" * scope.only_retries
    of_runs = f"{dags} AND j.task_id IS NULL AND j.phase <> 'CHANGE' AND {recent}"
    recent_runs = f"FROM {event} AS j WHERE {of_runs}"

    clauses = {
        "events": f"WHERE {of_attempts}",
        "runs": f"WHERE {of_runs}",
        "whole_runs": "WHERE j.task_id IS NOT NULL "
        f"AND j.run_key IN (SELECT j.run_key {recent_runs})",
        "run_history": "WHERE j.task_id IS NULL AND j.map_index IS NULL AND j.phase <> 'CHANGE' "
        f"AND j.dag_id IN (SELECT j.dag_id {recent_runs})",
    }
    sources = {source: f"({rows} {clause})" for source, clause in clauses.items()}
    sources["changes"] = (
        f"(SELECT * FROM {event} AS j WHERE j.phase = 'CHANGE' AND {dags} AND {recent})"
    )
    hide = "CASE WHEN j.dag_id IN :hidden_dags THEN :hidden_text ELSE j.{0} END AS {0}"
    texts = map((hide if scope.hide_errors_of else "j.{0}").format, ("cause", "example"))
    sources["incidents"] = (
        "(SELECT j.deployment, j.dag_id, j.kind, j.opened_at, j.resolved_at, j.runs, "
        f"{', '.join(texts)}, j.id AS incident_id FROM {incident} AS j "
        f"WHERE {dags} AND (j.resolved_at IS NULL OR j.resolved_at >= :since))"
    )

    # The history of each task in scope: its last successes before the period, and those in it.
    series = f"SELECT DISTINCT j.dag_id, j.task_id, j.map_index FROM {event} AS j"
    series = f"({series} WHERE {of_attempts}) AS t"
    # As in `PASSED_BY_ITSELF`, a CASE keeps the planner on the index.
    last = f"WHERE {_EARLIER_SUCCESS_OF_T} AND CASE WHEN {ended_by_itself(db.dialect.name, 'j')}"
    last += " THEN 1 ELSE 0 END <> 0 ORDER BY j.event_time DESC LIMIT :previous"
    if db.dialect.name == "sqlite":  # it has no LATERAL
        history = f"{rows} JOIN {series} ON j.seq IN (SELECT j.seq FROM {event} AS j {last})"
    else:
        history = f"SELECT earlier.* FROM {series}, LATERAL ({rows} {last}) AS earlier"
    if name != "running":
        history += f" UNION ALL {rows} WHERE {of_attempts}"
    return sources | {"history": f"({history})"}


def _plain(name: str, value: Any) -> Any:
    """Drivers differ in what they make of computed times, numbers and booleans."""
    if value is None:
        return None
    if name.endswith(_TIME_SUFFIXES):
        time = datetime.fromisoformat(value) if isinstance(value, str) else value
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    if name in ("will_retry", "overdue", "anomalous", "by_hand"):
        return bool(value)
    if name == "details":
        return json.loads(value) if isinstance(value, str) else value
    if name in _COUNTS:
        return int(value)
    return round(float(value), 3) if isinstance(value, float | Decimal) else value
