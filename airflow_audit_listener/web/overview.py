"""What the overview shows, of the DAGs that the user may read and has asked for."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.engine import Connection

from .. import journal
from ..host.runtime.web import Viewer
from ..host.tables import dags
from ..journal import records
from ..journal.schema import event, incident
from ..model.incidents import Incident
from ..model.routes import Route, split_list
from ..reports.query import Scope, reach, run_report
from ..sinks import health
from . import issues
from .paging import Paged

_ISSUES_PER_PAGE = 25
_ROWS = 20
_SUGGESTIONS = 1000
_EVENTS_COMPARED = 50_000  # finding regressions takes a look at every success


def read(
    db: Connection, viewer: Viewer, typed: Mapping[str, str], since: datetime, page: int
) -> dict[str, Any]:
    readable, owners, tags = viewer.readable_dags(), dags.owners(db), dags.tags(db)
    asked = {
        name: tuple(one.strip("'\"") for one in split_list(text.lower()))
        for name, text in typed.items()
    }
    wanted = Route(0, (), **asked)
    chosen = [
        dag_id
        for dag_id in readable
        if wanted.covers_dag(dag_id, tags.get(dag_id, ()))
        and wanted.covers_task(owners.get(dag_id, ""))
    ]
    known = {
        "dag": readable,
        "owner": {name for dag_id in readable for name in split_list(owners.get(dag_id, ""))},
        "tag": {name for dag_id in readable for name in tags.get(dag_id, ())},
    }
    hidden = {dag_id for dag_id in chosen if not viewer.may_read_logs(dag_id)}
    found = Paged(issues.find(db, chosen, hidden), page, _ISSUES_PER_PAGE)
    issues.fill(db, found.shown, since)
    scope = Scope(since=since, dags=chosen, hide_errors_of=hidden, limit=_ROWS)
    of_dags = event.c.dag_id.in_(chosen)
    failed_since = reach(db, since, issues.FAILURES_READ, of_dags, event.c.status == "FAILED")
    compared_since = reach(db, since, _EVENTS_COMPARED, of_dags)
    return {
        "scope": scope,
        "suggestions": {name: sorted(values)[:_SUGGESTIONS] for name, values in known.items()},
        "issues": found,
        "resolved": _resolved(db, scope),
        "failed_since": failed_since,
        "failures": _failures(db, replace(scope, since=failed_since)),
        "flaky": _flaky(db, replace(scope, since=failed_since)),
        "compared_since": compared_since,
        "regressions": _rows(db, "regressions", replace(scope, since=compared_since)),
        "overdue": [row for row in _rows(db, "running", scope) if row["overdue"]],
        "health": health.read(db),
        "is_operator": viewer.may_read_configuration(),
    }


def _rows(db: Connection, name: str, scope: Scope) -> list[dict[str, Any]]:
    return list(run_report(db, name, scope)[1])


def _resolved(db: Connection, scope: Scope) -> list[issues.Issue]:
    ended = (incident.c.resolved_at >= scope.since, incident.c.dag_id.in_(scope.dags or ()))
    latest = select(incident.c.id).where(*ended).order_by(incident.c.resolved_at.desc())
    found = records.among(db, Incident, "id", db.execute(latest.limit(_ROWS)).scalars())
    found.sort(key=lambda one: one.event_time, reverse=True)
    return [issues.Issue([one], one.dag_id in scope.hide_errors_of) for one in found]


def _failures(db: Connection, scope: Scope) -> list[dict[str, Any]]:
    """Each with its latest failure, for the link to the log."""
    rows = _rows(db, "failures", scope)
    then = event.c.event_time.in_([row["last_seen"] for row in rows])
    tasks = event.c.task_id.in_([row["latest_task_id"] for row in rows])
    failures = journal.read(db, event.c.status == "FAILED", then, tasks)
    latest = {(one.dag_id, one.task_id, one.run_id, one.event_time): one for one in failures}
    place = ("latest_dag_id", "latest_task_id", "latest_run_id", "last_seen")
    return [row | {"latest": latest.get(tuple(row[name] for name in place))} for row in rows]


def _flaky(db: Connection, scope: Scope) -> list[dict[str, Any]]:
    passes = select(func.count()).select_from(event).where(event.c.event_time >= scope.since)
    passes = passes.filter_by(status="SUCCESS")  # with marks, so that the index alone can answer
    return [
        row | {"passes": db.scalar(passes.filter_by(dag_id=row["dag_id"], task_id=row["task_id"]))}
        for row in _rows(db, "flaky", replace(scope, only_retries=True))
    ]
