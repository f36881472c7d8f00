"""How far each sink has come, and what it has refused."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import delete, insert, select, update
from sqlalchemy.engine import Connection

from ..events import Event
from . import store
from .schema import event, mail, set_aside, sink

SNOWFLAKE, MAIL = "snowflake", "mail"
_ALL = select(sink).order_by(sink.c.name)


def register(db: Connection, names: Collection[str]) -> None:
    """A new Snowflake gets all that the journal holds; the other sinks get no history."""
    for name in set(names) - set(read_all(db)):
        start = 0 if name == SNOWFLAKE else store.head(db)
        db.execute(
            insert(sink).values(name=name, acked_seq=start, flush_requested=False, failures=0)
        )


def forget_others(db: Connection, names: Collection[str]) -> None:
    db.execute(delete(sink).where(sink.c.name.not_in(names)))
    db.execute(delete(set_aside).where(set_aside.c.sink.not_in(names)))


def read_all(db: Connection) -> dict[str, Any]:
    return {row.name: row for row in db.execute(_ALL)}


def change(db: Connection, name: str, **values: object) -> None:
    db.execute(update(sink).filter_by(name=name).values(values))


def note_failure(db: Connection, name: str, reason: str) -> None:
    change(db, name, last_error=reason, failures=sink.c.failures + 1, flush_requested=False)


def request_flush(db: Connection, *, replay: bool, resend: bool) -> None:
    db.execute(update(sink).values(flush_requested=True, last_error=None))
    if replay:
        db.execute(update(set_aside).values(replay=True))
        db.execute(update(mail).filter_by(state="refused").values(state="pending", reason=None))
    if resend:
        change(db, SNOWFLAKE, acked_seq=0)


def after(db: Connection, seq: int, until: int, limit: int) -> list[Event]:
    return store.read(db, event.c.seq > seq, event.c.seq <= until, limit=limit)


def to_replay(db: Connection, name: str, limit: int) -> list[Event]:
    marked = select(set_aside.c.seq).filter_by(sink=name, replay=True).limit(limit)
    seqs = db.execute(marked).scalars().all()
    return store.read(db, event.c.seq.in_(seqs)) if seqs else []


def settle(db: Connection, name: str, events: list[Event], refused: dict[int, str]) -> None:
    """Record the answer to a page: `refused` is set aside, and the rest no longer is."""
    in_page = set_aside.c.seq.in_([one.seq for one in events])
    db.execute(delete(set_aside).filter_by(sink=name).where(in_page))
    for seq, reason in refused.items():
        db.execute(insert(set_aside).values(sink=name, seq=seq, reason=reason, replay=False))


def advance(db: Connection, name: str, start: int, end: int) -> None:
    # Conditional, so that it does not undo a `flush --resend` made in the meantime.
    db.execute(update(sink).filter_by(name=name, acked_seq=start).values(acked_seq=end))
