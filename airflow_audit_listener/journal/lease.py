"""One courier leads. Every write checks the lease, so a deposed leader can change nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import bindparam, func, literal, or_, select, text, update
from sqlalchemy.engine import Connection

from ..host.database import UtcDateTime, engine
from ..model.events import now
from .schema import lease

LENGTH = timedelta(seconds=20)

# A writer that is frozen inside a transaction would hold the lease's row for ever.
_END_IF_FROZEN = {
    "postgresql": f"SET LOCAL idle_in_transaction_session_timeout = '{LENGTH.seconds}s'",
    "mysql": f"SET SESSION wait_timeout = {LENGTH.seconds}",
}
_READ = select(lease)
_TURN = update(lease)
_OWN_TURN = _TURN.filter_by(holder=bindparam("leader"), term=bindparam("number"))


class Term(NamedTuple):
    """One spell of leading. An earlier one's threads stay deposed if its holder leads again."""

    holder: str
    number: int
    began_at: datetime


class LeaseLost(Exception):
    pass


@contextmanager
def _transaction() -> Iterator[Connection]:
    with engine().begin() as db:
        if limit := _END_IF_FROZEN.get(db.dialect.name):
            db.execute(text(limit))
        yield db


def claim(holder: str, watching_since: datetime) -> Term | None:
    """Take the lease for a new term. Only the first claim ever sets `watching_since`."""
    free = or_(
        lease.c.holder.is_(None), lease.c.holder == holder, lease.c.heartbeat_at < now() - LENGTH
    )
    since = func.coalesce(lease.c.watching_since, literal(watching_since, UtcDateTime))
    taken = update(lease).where(free).values(holder=holder, term=lease.c.term + 1, last_error=None)
    with _transaction() as db:
        if not db.execute(taken.values(heartbeat_at=now(), watching_since=since)).rowcount:
            return None
        return Term(holder, read(db).term, now())


def _during(term: Term) -> dict[str, object]:
    return {"leader": term.holder, "number": term.number}


def release(term: Term) -> None:
    with _transaction() as db:
        db.execute(_OWN_TURN, _during(term) | {"holder": None})


@contextmanager
def writing(term: Term | None, **values: object) -> Iterator[Connection]:
    """A transaction in which no one else writes. Commands pass None: they only take turns."""
    turn, own = (_OWN_TURN, _during(term)) if term else (_TURN, {})
    with _transaction() as db:
        if not db.execute(turn, {"id": 1, **own, **values}).rowcount:
            raise LeaseLost
        yield db


def read(db: Connection) -> Any:
    return db.execute(_READ).one()


def is_held(state: Any) -> bool:
    return bool(state.holder and now() - state.heartbeat_at < LENGTH)
