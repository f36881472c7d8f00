"""A run's failures in full, grouped by cause, as one recipient may see them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.engine import Connection

from .. import journal
from ..host.runtime.logs import Tail
from ..journal.schema import event as events
from ..model.events import Event
from ..model.notices import Item
from ..plumbing.batching import grouped

MAX_CAUSES = 8


@dataclass
class CauseGroup:
    failures: list[Event]  # earliest first
    blocked: list[str] = field(default_factory=list)
    failing_runs: int = 1
    last_good: datetime | None = None
    tail: Tail | None = None

    @property
    def first(self) -> Event:
        return self.failures[0]


@dataclass
class Digest:
    causes: list[CauseGroup]
    unfinished: list[str]
    run_status: str | None  # None while the run is going

    @property
    def run(self) -> Event:
        """Any of its events, for the fields that they share."""
        return self.causes[0].first

    @property
    def leading(self) -> Event:
        """The first failure of the cause that has the most."""
        return max(self.causes, key=lambda cause: len(cause.failures)).first

    @property
    def last(self) -> Event:
        return max(
            (one for cause in self.causes for one in cause.failures), key=lambda one: one.seq
        )

    @property
    def failed_tasks(self) -> int:
        return sum(len(cause.failures) for cause in self.causes if not cause.first.is_run)


def group_by_cause(failures: Iterable[Event]) -> list[CauseGroup]:
    in_order = sorted(failures, key=lambda event: (event.event_time, event.seq))
    return list(map(CauseGroup, grouped(in_order, lambda e: (e.is_run, e.cause)).values()))


def read(db: Connection, items: Sequence[Item]) -> Digest:
    """The items are about one pass."""
    bad = events.c.status.in_(("FAILED", "UPSTREAM_FAILED")) | events.c.task_id.is_(None)
    known = journal.of_run(db, items[0].run_key, bad, events.c.pass_id == items[0].pass_id)
    theirs = {seq for item in items for seq in item.seqs}
    causes = group_by_cause(event for event in known if event.seq in theirs)
    for cause in causes[:MAX_CAUSES]:
        cause.blocked = _blocked(cause, known)
    of_run = {event.seq for event in known if event.is_run}
    shares = (share["tasks"] for item in items for share in item.causes.values())
    unfinished = {t for tasks in shares for t in tasks if t and not of_run.isdisjoint(tasks[t])}
    ends = [event.status for event in known if event.is_run and event.ended_at]
    return Digest(causes, sorted(unfinished), ends[-1] if ends else None)


def _blocked(cause: CauseGroup, known: Sequence[Event]) -> list[str]:
    failed = {failure.task_id for failure in cause.failures}
    blocked = (e for e in known if not failed.isdisjoint(e.context.get("blocked_by", ())))
    return list(dict.fromkeys(event.task_id for event in blocked if event.task_id))


def add_history(db: Connection, cause: CauseGroup) -> None:
    """Of the cause's first task, as far back as the journal goes."""
    first = cause.first
    same = [events.c[name] == getattr(first, name) for name in ("dag_id", "task_id", "map_index")]
    same.append(events.c.event_time <= first.event_time)
    good = select(func.max(events.c.event_time)).where(*same, events.c.status == "SUCCESS")
    cause.last_good = db.scalar(good)
    if cause.last_good:
        same.append(events.c.event_time > cause.last_good)
    failing = select(func.count(events.c.run_key.distinct())).filter_by(status="FAILED")
    cause.failing_runs = db.scalar(failing.where(*same)) or 1
