"""One courier leads. Every write checks the lease, so a deposed leader can change nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import func, literal, or_, select, text, update
from sqlalchemy.engine import Connection

from ..events import now
from ..host.database import UtcDateTime, engine
from .schema import lease

TERM = timedelta(seconds=20)

# A writer that is frozen inside a transaction would hold the lease's row for ever.
_END_IF_FROZEN = {
    "postgresql": f"SET LOCAL idle_in_transaction_session_timeout = '{TERM.seconds}s'",
    "mysql": f"SET SESSION wait_timeout = {TERM.seconds}",
}


class LeaseLost(Exception):
    pass


@contextmanager
def _transaction() -> Iterator[Connection]:
    with engine().begin() as db:
        if limit := _END_IF_FROZEN.get(db.dialect.name):
            db.execute(text(limit))
        yield db


def claim(holder: str, watching_since: datetime) -> bool:
    """Take or renew the lease. Only the first claim ever sets `watching_since`."""
    free = or_(
        lease.c.holder.is_(None), lease.c.holder == holder, lease.c.heartbeat_at < now() - TERM
    )
    since = func.coalesce(lease.c.watching_since, literal(watching_since, UtcDateTime))
    taken = (
        update(lease).where(free).values(holder=holder, heartbeat_at=now(), watching_since=since)
    )
    with _transaction() as db:
        return bool(db.execute(taken).rowcount)


def release(holder: str) -> None:
    with _transaction() as db:
        db.execute(update(lease).filter_by(holder=holder).values(holder=None))


@contextmanager
def writing(holder: str | None, **values: object) -> Iterator[Connection]:
    """A transaction in which no one else writes. Commands pass None: they only take turns."""
    turn = update(lease).values(id=1, **values)
    with _transaction() as db:
        if not db.execute(turn.filter_by(holder=holder) if holder else turn).rowcount:
            raise LeaseLost
        yield db


def read(db: Connection) -> Any:
    return db.execute(select(lease)).one()


def is_held(state: Any) -> bool:
    return bool(state.holder and now() - state.heartbeat_at < TERM)
