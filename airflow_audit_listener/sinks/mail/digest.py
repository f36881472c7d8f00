"""What a mail says: a run's failures, grouped by cause, as one recipient may see them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import func, select
from sqlalchemy.engine import Connection

from ... import journal
from ...causes.names import example_of
from ...host.runtime.logs import Tail
from ...journal.mails import Mail
from ...journal.schema import event as events
from ...model.events import Event
from ...model.settings import Settings
from .plan import is_news, named_in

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
    mail: Mail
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
    def line(self) -> "Line":
        run, leading = self.run, self.leading
        names = (run.deployment, run.dag_id, run.run_id, leading.cause or "", example(leading))
        return Line(*names, self.failed_tasks, run.audit_id, run.event_time)

    @property
    def failed_tasks(self) -> int:
        return sum(len(cause.failures) for cause in self.causes if not cause.first.is_run)


class Line(NamedTuple):
    """A run in a roll-up."""

    deployment: str
    dag_id: str
    run_id: str
    cause: str
    example: str
    failed_tasks: int
    audit_id: str
    event_time: datetime


def example(failure: Event) -> str:
    return example_of(failure.error_type or "", failure.error_message)


def group_by_cause(failures: Iterable[Event]) -> list[CauseGroup]:
    groups = defaultdict(list)
    for failure in sorted(failures, key=lambda event: (event.event_time, event.seq)):
        groups[failure.is_run, failure.cause].append(failure)
    return [CauseGroup(group) for group in groups.values()]


def read(db: Connection, mail: Mail, settings: Settings) -> Digest:
    bad = events.c.status.in_(("FAILED", "UPSTREAM_FAILED")) | events.c.task_id.is_(None)
    known = journal.of_run(db, mail.run_key, bad, events.c.pass_id == mail.pass_id)
    news = [e for e in known if mail.first_seq <= e.seq <= mail.last_seq and is_news(e)]
    own = [event for event in news if mail.recipient in named_in(event)]
    # If its first event does not name them, they were in `email_to` when this mail was planned.
    hears_all = mail.recipient in settings.email_to or own[:1] != news[:1]
    theirs = news if hears_all else own
    causes = group_by_cause(theirs)
    for cause in causes[:MAX_CAUSES]:
        cause.blocked = _blocked(cause, known)
    unfinished = {
        task
        for event in theirs
        for task, named in event.context.get("unfinished", {}).items()
        if hears_all or mail.recipient in named
    }
    ends = [event.status for event in known if event.is_run and event.ended_at]
    return Digest(mail, causes, sorted(unfinished), ends[-1] if ends else None)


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
