"""The state of delivery, for `status`, the page and the metrics."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.engine import Connection

from .. import journal
from ..journal import cursors, lease, trouble
from ..journal.schema import event, item, set_aside
from ..model.events import now
from ..model.notices import DEFERRED, HELD, PENDING, REFUSED, TO_SEND
from . import registry

_STALE = timedelta(minutes=2)
_COUNTED = 10_000  # a larger backlog is told from the sequence numbers, which can have gaps
_RUNS_NAMED = 10


@dataclass(frozen=True)
class SinkHealth:
    name: str
    pending: int
    oldest_pending: datetime | None
    last_success: datetime | None
    last_error: str | None
    failures: int
    unwanted: bool  # its destination does not take this signal, and nobody asked it to
    set_aside: int
    set_aside_reason: str | None
    owed: list[str]  # statements that the owner of its tables has to run
    deferred: int = 0  # mail that some recipients' servers put off
    deferred_reason: str | None = None

    @property
    def is_failing(self) -> bool:
        return bool(self.last_error) and not self.unwanted

    @property
    def condition(self) -> str:
        if self.last_error:
            return "not taken" if self.unwanted else "failing"
        if self.set_aside or self.deferred:
            return "refused some"
        is_proven = self.last_success and now() - self.last_success < _STALE
        return "waiting" if self.pending else "ok" if is_proven else "idle"


@dataclass(frozen=True)
class TroubledRun:
    dag_id: str
    run_id: str
    reason: str


@dataclass(frozen=True)
class Health:
    leader: str | None
    heartbeat_at: datetime | None
    swept_at: datetime | None
    sweep_error: str | None
    journal_events: int
    troubled_runs: list[TroubledRun]
    sinks: list[SinkHealth]

    def problems_of_recording(self) -> list[tuple[str, str | None]]:
        """What is wrong, and the details, which can name hosts, users and DAGs."""
        found: list[tuple[str, str | None]] = []
        if self.leader is None:
            found.append(("no courier is running", None))
        elif self.sweep_error:
            found.append(("the reconciler is paused", self.sweep_error))
        elif self.swept_at is None or now() - self.swept_at > _STALE:
            found.append(("the reconciler has not caught up", None))
        for run in self.troubled_runs[:_RUNS_NAMED]:
            found.append(("a run cannot be recorded", f"{run.dag_id} {run.run_id}: {run.reason}"))
        if more := self.troubled_runs[_RUNS_NAMED:]:
            found.append((f"{len(more)} more runs cannot be recorded", None))
        return found

    def problems(self) -> list[str]:
        found = self.problems_of_recording()
        for sink in self.sinks:
            if sink.is_failing:
                found.append((f"{sink.name} is failing", sink.last_error))
            if sink.set_aside:
                found.append((f"{sink.name} refused {sink.set_aside}", sink.set_aside_reason))
            if sink.deferred:
                found.append((f"{sink.name} put off {sink.deferred}", sink.deferred_reason))
        return [f"{what}: {why}" if why else what for what, why in found]

    def mail_working_at(self) -> datetime | None:
        """The time up to which every failure has been mailed, but for single recipients' faults."""
        carriers = {sink.name for sink in registry.known() if sink.carries_mail}
        stuck_since = [sink.oldest_pending for sink in self.sinks if sink.name in carriers]
        return self.swept_at and min(filter(None, [self.swept_at, *stuck_since]))


def read(db: Connection) -> Health:
    state, head = lease.read(db), journal.head(db)
    return Health(
        leader=state.holder if lease.is_held(state) else None,
        heartbeat_at=state.heartbeat_at,
        swept_at=state.swept_at,
        sweep_error=state.last_error,
        journal_events=state.events,
        troubled_runs=[TroubledRun(*ref[1:], why) for ref, why in trouble.read(db).items()],
        sinks=[_sink(db, row, head) for row in cursors.read_all(db).values()],
    )


def _sink(db: Connection, row: Any, head: int) -> SinkHealth:
    waiting = event.c.seq > row.acked_seq
    first = db.execute(
        select(event.c.seq, event.c.loaded_at).where(waiting).order_by(event.c.seq).limit(1)
    ).first()
    pending, oldest = (head - first.seq + 1, first.loaded_at) if first else (0, None)
    if 0 < pending <= _COUNTED:
        pending = db.scalar(select(func.count()).where(waiting)) or 0
    refused = select(func.count(), func.max(set_aside.c.reason)).where(set_aside.c.sink == row.name)
    if row.owed:
        pending += db.execute(refused.where(cursors.IS_WAITING)).one()[0]
    refused = refused.where(~cursors.IS_WAITING)
    deferred: tuple[Any, ...] = ()
    if row.acked_seq == cursors.NO_EVENTS:
        due = (item.c.sink == row.name) & item.c.state.in_(TO_SEND) & (item.c.due_at <= now())
        pending += db.scalar(select(func.count()).where(due)) or 0
        # What is held for a roll-up is not stuck, unless sending fails.
        stuck = item.c.state.in_((PENDING, HELD) if row.last_error else [PENDING])
        first_due = db.scalar(select(func.min(item.c.due_at)).where(due, stuck))
        oldest = min(filter(None, (oldest, first_due)), default=None)
        in_state = (
            select(func.count(), func.max(item.c.reason)).select_from(item).filter_by(sink=row.name)
        )
        refused = in_state.filter_by(state=REFUSED)
        deferred = tuple(db.execute(in_state.filter_by(state=DEFERRED)).one())
    known = (row.last_success_at, row.last_error, row.failures, row.unwanted)
    (count, reason), owed = db.execute(refused).one(), (row.owed or "").splitlines()
    return SinkHealth(row.name, pending, oldest, *known, count, reason, owed, *deferred)
