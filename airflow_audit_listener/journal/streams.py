"""Keeps the streams. Call what writes inside `lease.writing`."""

from collections.abc import Sequence
from dataclasses import fields

from sqlalchemy import delete, insert, select, update
from sqlalchemy.engine import Connection

from ..model.streams import Stream
from .schema import stream

_FIELDS = [field.name for field in fields(Stream)]
_ALL = select(*(stream.c[name] for name in _FIELDS))


def read_all(db: Connection) -> dict[str, Stream]:
    return {row.id: Stream(**row._asdict()) for row in db.execute(_ALL)}


def taken(db: Connection, key: str) -> set[str]:
    """The ids that its table had got without this journal's knowledge, when the stream began."""
    return set(db.scalar(select(stream.c.taken).filter_by(id=key)) or ())


def begin(db: Connection, one: Stream, ids: Sequence[str]) -> None:
    forget(db, one)
    db.execute(insert(stream).values(**_values(one), taken=ids))


def save(db: Connection, one: Stream) -> None:
    db.execute(update(stream).filter_by(id=one.id).values(_values(one)))


def forget(db: Connection, one: Stream) -> None:
    db.execute(delete(stream).filter_by(id=one.id))


def _values(one: Stream) -> dict[str, object]:
    return {name: getattr(one, name) for name in _FIELDS}
