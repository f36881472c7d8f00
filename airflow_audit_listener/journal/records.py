"""Reads and writes incidents, items and their like, as the values that they are."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from sqlalchemy import bindparam, insert, select, update
from sqlalchemy.engine import Connection

from ..model.changes import Thing
from ..model.incidents import Incident, Silence
from ..model.notices import Item, Thread
from ..model.routes import FAILED
from ..model.seals import Seal
from ..model.watched import Watched
from ..plumbing.batching import BOUND_VALUES, batches
from . import schema

R = TypeVar("R", Incident, Item, Thread, Silence, Watched, Thing, Seal)
IS_OPEN = schema.incident.c.resolved_at.is_(None)
IS_FAILURE = schema.incident.c.kind == FAILED  # the others belong to `watch`
_TABLES = {
    Incident: schema.incident,
    Item: schema.item,
    Thread: schema.thread,
    Silence: schema.silence,
    Watched: schema.watched,
    Thing: schema.thing,
    Seal: schema.seal,
}


def read(db: Connection, kind: type[R], *where: Any, limit: int | None = None) -> list[R]:
    table = _TABLES[kind]
    result = db.execute(select(table).where(*where).order_by(table.c.id).limit(limit))
    names = list(result.keys())
    return [kind(**dict(zip(names, row, strict=True))) for row in result]


def among(db: Connection, kind: type[R], name: str, values: Iterable[Any], *where: Any) -> list[R]:
    """Those that have one of any number of values in this column."""
    column, pages = _TABLES[kind].c[name], batches(set(values), BOUND_VALUES)
    return [one for page in pages for one in read(db, kind, column.in_(page), *where)]


def latest_incidents(db: Connection, topics: Iterable[str]) -> dict[str, Incident]:
    found = among(db, Incident, "topic", topics, schema.incident.c.is_latest)
    return {incident.topic: incident for incident in found}


def save(db: Connection, records: Sequence[R]) -> None:
    """Call inside `lease.writing`. The database numbers those that have no id."""
    for page in batches(records, 1000):
        table = _TABLES[type(page[0])]
        known = table.c.id.in_([one.id for one in page if one.id])
        stored = set(db.execute(select(table.c.id).where(known)).scalars())
        # The archive may have set `archived_as` since the record was read.
        names = [column.name for column in table.c if column.name not in ("id", "archived_as")]
        rows = [(one.id, {name: getattr(one, name) for name in names}) for one in page]
        for statement, values in (
            (insert(table), [row for key, row in rows if not key]),
            (insert(table), [row | {"id": key} for key, row in rows if key and key not in stored]),
            (
                update(table).where(table.c.id == bindparam("key")),
                [row | {"key": key} for key, row in rows if key in stored],
            ),
        ):
            if values:
                db.execute(statement, values)


def change(db: Connection, items: Iterable[Item], **values: object) -> None:
    for ids in batches((one.id for one in items), BOUND_VALUES):
        db.execute(update(schema.item).where(schema.item.c.id.in_(ids)).values(values))
