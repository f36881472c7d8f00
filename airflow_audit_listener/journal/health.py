"""The state of delivery, for `status`, the page and the metrics."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.engine import Connection

from ..events import now
from . import cursors, lease
from .schema import event, mail, set_aside

_STALE = timedelta(minutes=2)


@dataclass(frozen=True)
class SinkHealth:
    name: str
    pending: int
    oldest_pending: datetime | None
    last_success: datetime | None
    last_error: str | None
    failures: int
    set_aside: int
    set_aside_reason: str | None


@dataclass(frozen=True)
class Health:
    leader: str | None
    heartbeat_at: datetime | None
    swept_at: datetime | None
    sweep_error: str | None
    sinks: list[SinkHealth]

    def problems(self, *, with_text: bool = True) -> list[str]:
        """`with_text` adds what the sinks said, which can name hosts and users."""
        found: list[tuple[str, str | None]] = []
        if self.leader is None:
            found.append(("no courier is running", None))
        elif self.sweep_error:
            found.append(("the reconciler is failing", self.sweep_error))
        elif self.swept_at is None or now() - self.swept_at > _STALE:
            found.append(("the reconciler has not caught up", None))
        for sink in self.sinks:
            if sink.last_error:
                found.append((f"{sink.name} is failing", sink.last_error))
            if sink.set_aside:
                found.append((f"{sink.name} refused {sink.set_aside}", sink.set_aside_reason))
        return [f"{what}: {why}" if why and with_text else what for what, why in found]

    def mail_working_at(self) -> datetime | None:
        """The time up to which every failure that was due has been mailed."""
        stuck_since = [s.oldest_pending for s in self.sinks if s.name == cursors.MAIL]
        return self.swept_at and min(filter(None, [self.swept_at, *stuck_since]))


def read(db: Connection) -> Health:
    state = lease.read(db)
    return Health(
        leader=state.holder if lease.is_held(state) else None,
        heartbeat_at=state.heartbeat_at,
        swept_at=state.swept_at,
        sweep_error=state.last_error,
        sinks=[_sink(db, name, row) for name, row in cursors.read_all(db).items()],
    )


def size(db: Connection) -> int:
    return db.scalar(select(func.count()).select_from(event)) or 0


def _sink(db: Connection, name: str, row: Any) -> SinkHealth:
    waiting = event.c.seq > row.acked_seq
    pending = db.scalar(select(func.count()).where(waiting)) or 0
    oldest = db.scalar(select(event.c.loaded_at).where(waiting).order_by(event.c.seq).limit(1))
    refused = select(func.count(), func.max(set_aside.c.reason)).where(set_aside.c.sink == name)
    if name == cursors.MAIL:
        due = mail.c.state.in_(("pending", "held")) & (mail.c.due_at <= now())
        pending += db.scalar(select(func.count()).where(due)) or 0
        # Mail that is held for a roll-up is not stuck, unless sending fails.
        stuck = due if row.last_error else due & (mail.c.state == "pending")
        first_due = db.scalar(select(func.min(mail.c.due_at)).where(stuck))
        oldest = min(filter(None, (oldest, first_due)), default=None)
        refused = select(func.count(), func.max(mail.c.reason)).where(mail.c.state == "refused")
    count, reason = db.execute(refused).one()
    return SinkHealth(
        name, pending, oldest, row.last_success_at, row.last_error, row.failures, count, reason
    )
