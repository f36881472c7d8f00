"""Compares the things in Airflow with how they were last seen."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from sqlalchemy import delete
from sqlalchemy.engine import Connection

from ..host.secrets import redact
from ..host.tables import things
from ..journal import records, schema
from ..model import ids
from ..model.changes import ABSENT, PRESENT, Change, Request, Thing
from ..model.events import now
from ..plumbing.batching import BOUND_VALUES, batches, grouped
from . import explain


class Inventory:
    """Of one kind. Make a new one if `save` was not committed."""

    def __init__(self, db: Connection, kind: str, secret: str, seen_at: datetime | None) -> None:
        """With no `seen_at` it has never been taken, and what is there is no change."""
        self.seen_at = seen_at
        self._kind, self._secret = kind, secret
        stored = records.read(db, Thing, schema.thing.c.kind == kind)
        self._known = {thing.name: thing for thing in stored}
        self._is_fresh = True  # the Fernet key may be another
        self._unsaved: list[Thing] = []
        self._forgotten: list[str] = []

    def read(self, db: Connection) -> dict[str, Thing]:
        reusable = {} if self._is_fresh else self._known
        return {one.name: one for one in things.read(db, self._kind, self._secret, reusable)}

    def compare(
        self, db: Connection, found: dict[str, Thing], read_at: datetime, asked: Sequence[Request]
    ) -> list[Change]:
        by_name, changes = grouped(asked, lambda request: request.name), list[Change]()
        unnamed = by_name.pop(None, [])
        for name in found.keys() | self._known.keys() | set(filter(None, by_name)):
            before, after = (
                some.get(name) or Thing(kind=self._kind, name=name) for some in (self._known, found)
            )
            after.id, after.asked_at = before.id, before.asked_at
            if not self.seen_at:
                after.asked_at = read_at
            elif after != before or by_name[name]:
                changes += self._changes(db, before, after, [*unnamed, *by_name[name]])
            if after != before:
                after.id = ids.digest(self._kind, name)
                self._known[name] = after
                self._unsaved.append(after)
            elif after.id and after.state == ABSENT and not (by_name[name] or unnamed):
                self._forgotten.append(self._known.pop(name).id)
        self.seen_at, self._is_fresh = read_at, False
        return changes

    @property
    def has_news(self) -> bool:
        return bool(self._unsaved or self._forgotten)

    def save(self, db: Connection) -> None:
        records.save(db, self._unsaved)
        for some in batches(self._forgotten, BOUND_VALUES):
            db.execute(delete(schema.thing).where(schema.thing.c.id.in_(some)))
        self._unsaved, self._forgotten = [], []

    def _changes(
        self, db: Connection, before: Thing, after: Thing, asked: Sequence[Request]
    ) -> Iterator[Change]:
        name = after.name
        if self._kind == "version":  # Airflow 2 has none of a DAG while its file is broken
            after.stored, after.state = after.stored or before.stored, before.state
            if after.stored != before.stored:
                after.state = PRESENT
                yield Change("dag_version", now(), after.stored, name)
            return
        if self._kind == "dag" and after.state != ABSENT:
            deletions = [one for one in asked if one.verb == "delete" and one.name]
            if before.state != ABSENT and any(
                things.was_made_since(db, name, one.at) for one in deletions
            ):
                gone = replace(before, state=ABSENT)
                if any(step.request for step in self._steps(before, gone, asked)):
                    yield from self._changes(db, before, gone, asked)
                    before, after.asked_at = gone, gone.asked_at
            before = replace(before, state=explain.UNKNOWN) if before.state == ABSENT else before
        steps = self._steps(before, after, asked)
        for step in steps:
            request = step.request
            fields = before.fields_changed_in(after) if step.verb == "update" else None
            yield Change(
                step.verb if step.verb == step.state else f"{step.verb}_{self._kind}",
                request.at if request else now(),
                redact(name, 500),
                name if self._kind == "dag" else "",
                request and request.actor,
                {"via": request and request.via, "fields": fields, "inferred": len(steps) > 1},
            )
            after.asked_at = request.at if request else after.asked_at

    def _steps(self, before: Thing, after: Thing, asked: Sequence[Request]) -> list[explain.Step]:
        assert self.seen_at
        return explain.steps(before, after, asked, self.seen_at)
