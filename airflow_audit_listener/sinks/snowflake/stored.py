"""Rows as a table in Snowflake holds them."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from ...model.events import Event
from ...model.seals import Row, Sealing, microseconds, plain, plain_float, plain_json, row_of
from ...model.stored import Digits
from ...plumbing.batching import grouped
from .session import Session, Types
from .tables import IN_MICROSECONDS, IS_AMONG, Table

_SCALE = re.compile(r"(?:TIMESTAMP\w*\(|NUMBER\(\d+,\s*)([0-5])\)")
_NEVER = 2**62
FROM_TIME = "event_time >= CAST(? AS TIMESTAMP_TZ)"


class Stored(NamedTuple):
    loaded_at: int
    row: Row  # plain


Copies = dict[str | None, list[Stored]]  # by `audit_id`, the first to have landed first


class StoredTable:
    """One table, with the columns that it really has."""

    def __init__(self, session: Session, table: Table, types: Types) -> None:
        self.session, self.table, self.types = session, table, types
        self.merge = table.merge(types) if types else ""
        self._digits: Digits = {name: None for name in table.columns if name not in types}
        for name, kind in table.columns.items():
            if kind in ("FLOAT", "TIMESTAMP_TZ") and (scale := _SCALE.match(types.get(name, ""))):
                self._digits[name] = int(scale[1])

    def fitted(self, event: Event) -> Event:
        """We shorten what a hand-made column would, so that the seals have what is stored."""
        lost = {name: n for name, n in self._digits.items() if getattr(event, name) is not None}
        return replace(event, digits=lost) if lost else event

    def read(self, where: str, *values: str) -> Copies:
        readers: dict[str, Any] = {"FLOAT": plain_float, "VARIANT": _plain_variant}
        columns = [(n, readers.get(k)) for n, k in self.table.columns.items() if n in self.types]
        query = self.table.select(self.types, where)
        found = (
            Stored(
                loaded_at or _NEVER,
                {
                    name: reader(value) if reader else value
                    for (name, reader), value in zip(columns, row, strict=True)
                    if value is not None
                },
            )
            for loaded_at, *row in (self.session.execute(query, *values) if self.types else ())
        )
        in_order = sorted(found, key=lambda one: one.loaded_at)
        return grouped(in_order, lambda one: one.row.get("audit_id"))

    def latest_times(self) -> list[Any]:
        """For each deployment, of `loaded_at` and of `event_time`."""
        times = (
            f"COALESCE(MAX({IN_MICROSECONDS.format(n)}), 0)" for n in ("loaded_at", "event_time")
        )
        query = f"SELECT deployment, {', '.join(times)} FROM {self.table.name}"
        return self.session.execute(f"{query} WHERE deployment <> ? GROUP BY deployment", "")

    def ids_loaded(self, since: datetime, limit: int) -> list[str]:
        query = f"SELECT audit_id FROM {self.table.name} WHERE loaded_at >= CAST(? AS TIMESTAMP_TZ)"
        found = self.session.execute(f"{query} ORDER BY loaded_at LIMIT {limit}", since.isoformat())
        return [audit_id for (audit_id,) in found]

    def look_up(self, audit_ids: Iterable[str], since: datetime | None = None) -> Copies:
        wanted = json.dumps(list(audit_ids))
        if since:
            return self.read(f"{FROM_TIME} AND audit_id {IS_AMONG}", since.isoformat(), wanted)
        return self.read(f"audit_id {IS_AMONG}", wanted)

    def as_landed(self, event: Event, stored: Stored, sealing: Sealing) -> Event | None:
        """None if that row is not this event's, but was there before it."""
        # A backfill can make again, to the letter, a row that was sealed and pruned.
        is_older = event.loaded_at and stored.loaded_at < microseconds(event.loaded_at)
        if sealing.predates(stored.row, stored.loaded_at) or (
            is_older and event.source == "backfill"
        ):
            return None
        fitted = self.fitted(event)
        given = (name for name in self.table.later_columns if getattr(event, name) is not None)
        lacking = {name: None for name in given if name not in stored.row}  # it was added since
        fitted = replace(fitted, digits=(fitted.digits or {}) | lacking or None)
        return fitted if plain(row_of(fitted)) == stored.row else None


def as_json(row: Row) -> str:
    return json.dumps(row, default=datetime.isoformat, separators=(",", ":"))


def _plain_variant(text: str) -> str:
    try:
        return plain_json(text)
    except ValueError:  # it was edited into something that only Snowflake takes for JSON
        return text
