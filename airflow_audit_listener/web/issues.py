"""Open incidents, with those of the same trouble in several DAGs as one issue."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.engine import Connection

from ..journal import records, schema, silences
from ..model.events import now
from ..model.incidents import WHOLE_RUN, Incident, Silence, likeness
from ..model.notices import Thread
from ..model.routes import FAILED
from ..plumbing.batching import grouped
from ..reports.query import HIDDEN, reach

FAILURES_READ = 30_000
_BARS = 24


@dataclass
class Issue:
    incidents: list[Incident]  # the one that was seen last comes first
    is_hidden: bool  # its text is not for this user
    trend: list[int] = field(default_factory=lambda: [0] * _BARS)
    told: list[str] = field(default_factory=list)
    is_silenced: bool = False

    @property
    def lead(self) -> Incident:
        return self.incidents[0]

    @property
    def example(self) -> str:
        return HIDDEN if self.is_hidden else self.lead.example


def find(db: Connection, dags: Collection[str], hidden: Collection[str]) -> list[Issue]:
    """The newest first."""

    def alike(one: Incident) -> tuple[str, str]:  # being grouped would give a hidden cause away
        return one.kind, one.id if one.dag_id in hidden else likeness(
            one.kind, one.cause, one.example
        )

    found = records.among(db, Incident, "dag_id", dags, records.IS_OPEN)
    found.sort(key=lambda one: one.last_seen, reverse=True)
    issues = [Issue(some, some[0].dag_id in hidden) for some in grouped(found, alike).values()]
    return sorted(issues, key=lambda one: min(i.opened_at for i in one.incidents), reverse=True)


def fill(db: Connection, issues: Sequence[Issue], since: datetime) -> None:
    """Who was told, what is silenced, and the trends."""
    topics = {one.topic for issue in issues for one in issue.incidents}
    threads = grouped(records.among(db, Thread, "topic", topics), lambda one: one.topic)
    in_force = silences.in_force(db)
    for issue in issues:
        told = (t for one in issue.incidents for t in knowing(one, threads[one.topic]))
        issue.told = sorted({thread.recipient for thread in told})
        issue.is_silenced = all(is_silenced(one, in_force) for one in issue.incidents)
    _add_trends(db, issues, since)


def knowing(one: Incident, threads: Sequence[Thread]) -> list[Thread]:
    """Of a cause that was soon back, recipients still know from the last time."""
    return [thread for thread in threads if thread.is_open or thread.told_at >= one.opened_at]


def covering(one: Incident, in_force: Sequence[Silence], task: str) -> list[Silence]:
    return [
        silence for silence in in_force if silence.covers(one.dag_id, one.kind, one.cause, task)
    ]


def is_silenced(one: Incident, in_force: Sequence[Silence]) -> bool:
    return all(covering(one, in_force, task) for task in one.tasks or [WHOLE_RUN])


def _add_trends(db: Connection, issues: Sequence[Issue], since: datetime) -> None:
    """Final failures or, for a watched kind, the DAGs in which it was open."""
    width = (now() - since) / _BARS

    def bar(time: datetime) -> int:
        return min(max(int((time - since) / width), 0), _BARS - 1)

    trends = {(i.dag_id, i.kind, i.cause): one.trend for one in issues for i in one.incidents}
    event = schema.event.c
    if dags := {dag_id for dag_id, kind, _ in trends if kind == FAILED}:
        failed = (event.status == "FAILED", event.will_retry.is_not(True), event.dag_id.in_(dags))
        recent = event.event_time >= reach(db, since, FAILURES_READ, *failed)
        query = select(event.dag_id, event.cause, event.event_time).where(*failed, recent)
        for dag_id, cause, time in db.execute(query):
            if trend := trends.get((dag_id, FAILED, cause)):
                trend[bar(time)] += 1
    watched = (i.topic for one in issues for i in one.incidents if i.kind != FAILED)
    in_period = records.IS_OPEN | (schema.incident.c.resolved_at >= since)
    for one in records.among(db, Incident, "topic", watched, in_period):
        for place in range(bar(one.opened_at), bar(one.resolved_at or now()) + 1):
            trends[one.dag_id, one.kind, one.cause][place] += 1
