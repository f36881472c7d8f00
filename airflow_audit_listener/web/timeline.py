"""What a run's page shows: its attempts, pass by pass, and what people did to it."""

from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.engine import Connection

from .. import journal
from ..host.runtime.web import Viewer
from ..incidents.track import topic_in
from ..journal import records
from ..journal.events import IS_CHANGE
from ..journal.schema import event, run
from ..model import ids
from ..model.events import START, Event, label_of, now
from ..model.incidents import Incident
from ..plumbing.batching import grouped
from .paging import Paged

_BARS_PER_PAGE = 500
_CHANGES = 100
_PLACE = "seq attempt_id task_id map_index status span_id trace_id started_at ended_at queued_sec"


class Bar(NamedTuple):
    """One attempt, or a task that was given a state without running."""

    start: Event | None
    end: Event  # its START while it runs
    overrides: list[Event]
    queued_at: datetime
    is_critical: bool
    incident_id: str | None


@dataclass
class Pass:
    """From a start of the run to its end, or to a clear. We may have missed its own events."""

    events: list[Event]
    rows: list[Any] = field(default_factory=list)  # of each attempt, the one that says how it ended
    bars: list[Bar] = field(default_factory=list)  # on this page
    critical: dict[str, str] = field(default_factory=dict)  # labels by span

    @property
    def attempts(self) -> int:
        return sum(bool(row.started_at) for row in self.rows)

    @property
    def span(self) -> tuple[datetime, datetime]:
        times = [
            t
            for row in self.rows
            if row.started_at
            for t in (_queued_at(row), row.ended_at or now())
        ]
        times = times or [one.event_time for one in self.events[:2]] or [self.rows[0].ended_at]
        return min(times), max(times)

    @property
    def trace_id(self) -> str | None:
        return (self.events or self.rows)[0].trace_id


def read(
    db: Connection, viewer: Viewer, dag_id: str, run_id: str, page: int, *, only_failed: bool
) -> dict[str, Any]:
    newest = select(run).filter_by(dag_id=dag_id, run_id=run_id).order_by(run.c.dag_run_id.desc())
    if not (state := db.execute(newest.limit(1)).first()):
        return {"passes": [], "is_open": True, "was_pruned": False}
    of_run = event.c.run_key == state.run_key
    after = event.c.context["after"].as_string().label("after")
    query = select(*(event.c[name] for name in _PLACE.split()), after)
    query = query.where(of_run, event.c.task_id.is_not(None)).order_by(event.c.seq)
    attempts = grouped(db.execute(query), lambda row: row.attempt_id)
    own = journal.read(db, of_run, event.c.task_id.is_(None))
    passes = _passes(own, [_ending(rows) for rows in attempts.values()])
    failed = {key for key, rows in attempts.items() if any(row.status == "FAILED" for row in rows)}
    listed = [
        (one, row)
        for one in passes
        for row in one.rows
        if row.attempt_id in failed or not only_failed
    ]
    bars = Paged(listed, page, _BARS_PER_PAGE)
    seqs = [each.seq for _, row in bars.shown for each in attempts[row.attempt_id]]
    events = journal.read(db, event.c.seq.in_(seqs))
    by_attempt, incidents = grouped(events, lambda one: one.attempt_id), _incidents(db, events)
    for one, row in bars.shown:
        if found := by_attempt[row.attempt_id]:  # unless it has just been pruned
            start, end = found[0] if found[0].phase == START else None, _ending(found)
            overrides = [later for later in found if later.seq > end.seq]
            incident_id = next(filter(None, (incidents.get(each.seq) for each in found)), None)
            is_critical = end.span_id in one.critical
            one.bars.append(Bar(start, end, overrides, _queued_at(row), is_critical, incident_id))
    producers = _producers(db, own)
    readable = set(filter(viewer.may_read_tasks, {one.dag_id for one in producers}))
    return {
        "passes": passes,
        "bars": bars,
        "failed": len(failed),
        "is_open": state.is_open,
        "was_pruned": bool(state.pruned_until),
        "changes": journal.read_all(db, of_run, IS_CHANGE)[-_CHANGES:],
        "producers": [one for one in producers if one.dag_id in readable],
        "hidden_producers": sum(one.dag_id not in readable for one in producers),
        "may_read_logs": viewer.may_read_logs(dag_id),
    }


def _ending(of_attempt: Sequence[Any]) -> Any:
    """The END, and not a later mark; else the START."""
    return next((one for one in of_attempt if one.ended_at), of_attempt[0])


def _queued_at(row: Any) -> datetime:
    started_at: datetime = row.started_at or row.ended_at
    return started_at - timedelta(seconds=row.queued_sec or 0)


def _passes(own: Sequence[Event], rows: Sequence[Any]) -> list[Pass]:
    """By time, since a courier that looked late has journalled an attempt under a later pass."""
    passes = [Pass(events) for events in grouped(own, lambda one: one.attempt_id).values()]
    if not passes or passes[0].events[0].clear_number:
        passes.insert(0, Pass([]))
    begins = [_queued_at(one.events[0]) for one in passes[1:]]
    for row in sorted(rows, key=lambda row: (not row.started_at, _queued_at(row))):
        passes[bisect_right(begins, row.started_at or row.ended_at)].rows.append(row)
    for one in passes:
        one.critical = _critical_path(one.rows)
    return [one for one in passes if one.events or one.rows]


def _critical_path(rows: Collection[Any]) -> dict[str, str]:
    """From the attempt that ended last, back through the upstream that each had waited for."""
    by_span = {row.span_id: row for row in rows if row.span_id and row.ended_at}
    row = max(by_span.values(), key=lambda row: row.ended_at, default=None)
    path = {}
    while row and row.span_id not in path:
        path[row.span_id] = label_of(row.task_id, row.map_index)
        row = by_span.get(row.after)
    return dict(reversed(path.items()))


def _incidents(db: Connection, events: Sequence[Event]) -> dict[int, str]:
    """The id of each final failure's incident, by `seq`."""
    topics = {one.seq: topic_in(one) for one in events if one.is_bad_news}
    found = records.among(db, Incident, "topic", topics.values())
    spells = grouped(sorted(found, key=lambda one: one.first_seq), lambda one: one.topic)
    return {
        seq: one.id
        for seq, topic in topics.items()
        for one in spells[topic]
        if one.first_seq <= seq
    }


def _producers(db: Connection, own: Sequence[Event]) -> list[Event]:
    attempt_ids = {key for one in own if one.details for key in one.details.get("caused_by", ())}
    starts = event.c.audit_id.in_([ids.digest(key, START) for key in attempt_ids])
    return journal.read(db, starts, brief=True)
