"""How far each sink has come, and what it has refused."""

from typing import Any

from sqlalchemy import bindparam, delete, insert, select, update
from sqlalchemy.engine import Connection

from ..model.events import Event, now
from ..model.notices import DEFERRED, DROPPED, PAUSED, REFUSED, TO_CONNECTION, UNSETTLED
from . import events
from .schema import event, incident, item, seal, set_aside, sink, thread

NO_EVENTS = 2**62  # the cursor of a sink that goes by the clock, and is offered no events
NO_TABLE = "Its table has yet to be created."  # set aside for that, an event only waits
IS_WAITING = set_aside.c.reason == NO_TABLE

_ALL = select(sink).order_by(sink.c.name)
_NEW = insert(sink).values(flush_requested=False, failures=0)
_CHANGE = update(sink).filter_by(name=bindparam("own"))
_ADVANCE = _CHANGE.filter_by(acked_seq=bindparam("start"))
_ASIDE = set_aside.c.sink == bindparam("own")
_MARKED = select(set_aside.c.seq).where(_ASIDE, set_aside.c.replay).limit(bindparam("size"))
_SETTLE = delete(set_aside).where(_ASIDE, set_aside.c.seq.in_(bindparam("page", expanding=True)))


def register(db: Connection, name: str, start: int | None) -> None:
    """With no `start`, a new sink gets the events that are still to come."""
    if name not in read_all(db):
        db.execute(_NEW.values(name=name, acked_seq=events.head(db) if start is None else start))


def forget(db: Connection, name: str) -> None:
    db.execute(delete(sink).filter_by(name=name))
    db.execute(delete(set_aside).filter_by(sink=name))
    owed = update(item).where(item.c.sink == name, item.c.state.in_(UNSETTLED))
    db.execute(owed.values(state=DROPPED))
    if name.startswith(TO_CONNECTION):
        db.execute(delete(thread).filter_by(recipient=name.removeprefix(TO_CONNECTION)))


def dismiss(db: Connection) -> int:
    """Give up all that was set aside, and return how much it was."""
    given_up = update(item).where(item.c.state.in_((REFUSED, PAUSED)))
    statements = (delete(set_aside).where(~IS_WAITING), given_up.values(state=DROPPED))
    return sum(db.execute(statement).rowcount for statement in statements)


def read_all(db: Connection) -> dict[str, Any]:
    return {row.name: row for row in db.execute(_ALL)}


def change(db: Connection, name: str, **values: object) -> None:
    db.execute(_CHANGE, {"own": name, **values})


def note_failure(db: Connection, name: str, reason: str, *, unwanted: bool | None = None) -> None:
    """`unwanted` says whether the destination has no use for this, if it has answered at all."""
    failures = sink.c.failures + int(not unwanted)
    known = {} if unwanted is None else {"unwanted": unwanted}
    failed = _CHANGE.values(last_error=reason, failures=failures, flush_requested=False, **known)
    db.execute(failed, {"own": name})


def note_owed(db: Connection, name: str, statements: list[str]) -> None:
    owed, before = "\n".join(statements) or None, read_all(db)[name].owed
    change(db, name, owed=owed)
    if before and before != owed:  # rows that were on their way lack the new columns
        change(db, name, doubted_until=now())


def offer_again(db: Connection, archive: str) -> None:
    change(db, archive, acked_seq=0, doubted_until=now())
    db.execute(update(incident).values(is_archived=False, archived_as=None))
    db.execute(update(seal).values(is_archived=False))


def release_waiting(db: Connection) -> None:
    db.execute(update(set_aside).where(IS_WAITING).values(replay=True))


def request_flush(db: Connection, *, replay: bool) -> None:
    db.execute(update(sink).values(flush_requested=True))
    release_waiting(db)
    if replay:
        db.execute(update(set_aside).values(replay=True))
        again = update(item).filter_by(state=REFUSED)
        db.execute(again.values(state=DEFERRED))


def asked_to_flush(db: Connection) -> list[str]:
    return [name for name, row in read_all(db).items() if row.flush_requested]


def newest(db: Connection, after_seq: int, limit: int) -> list[Event]:
    return events.after(db, max(after_seq, events.head(db) - limit), limit)


def to_replay(db: Connection, name: str, limit: int) -> list[Event]:
    seqs = db.scalars(_MARKED, {"own": name, "size": limit}).all()
    return events.read_all(db, event.c.seq.in_(seqs)) if seqs else []


def settle(db: Connection, name: str, page: list[Event], refused: dict[int, str]) -> None:
    """Record the answer to a page: `refused` is set aside, and the rest no longer is."""
    db.execute(_SETTLE, {"own": name, "page": [one.seq for one in page]})
    for seq, reason in refused.items():
        db.execute(insert(set_aside).values(sink=name, seq=seq, reason=reason, replay=False))


def advance(db: Connection, name: str, start: int, end: int) -> None:
    # Conditional, so that it does not undo a `flush --resend` made in the meantime.
    db.execute(_ADVANCE, {"own": name, "start": start, "acked_seq": end})
