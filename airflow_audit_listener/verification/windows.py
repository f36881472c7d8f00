"""Cuts a table's rows into spans of time that each fit in memory."""

import json
from collections import Counter
from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from ..model.seals import EPOCH
from ..plumbing.batching import batches, grouped
from ..sinks.snowflake.stored import FROM_TIME, Copies, StoredTable
from ..sinks.snowflake.tables import IN_MICROSECONDS, IS_AMONG
from .differences import END_OF_TIME, UNDATED

_ROWS = 10_000
_SLOT, _DAY = timedelta(minutes=15), timedelta(days=1)


class Window(NamedTuple):
    start: datetime
    end: datetime


class Windows:
    """None stands for the rows that have no time, or an absurd one."""

    def __init__(self, stored: StoredTable, ours: Collection[str], since: datetime) -> None:
        self._stored, self._ours = stored, json.dumps(sorted(ours))
        self._slots: Counter[datetime | None] = Counter()
        self.others: Counter[str] = Counter()  # the rows of each other deployment
        number = (
            f"FLOOR({IN_MICROSECONDS.format('event_time')} / {_SLOT.total_seconds() * 1e6:.0f})"
        )
        slot = f"CASE WHEN deployment {IS_AMONG} THEN {number} END"
        query = (
            f"SELECT deployment, {slot}, COUNT(*) FROM {stored.table.name} "
            f"WHERE ({FROM_TIME} OR event_time IS NULL) "
            "AND COALESCE(audit_id, deployment) IS NOT NULL GROUP BY 1, 2"
        )
        found = stored.session.execute(query, self._ours, since.isoformat()) if stored.types else ()
        for deployment, number, rows in found:
            if deployment not in ours:
                self.others[deployment or "NULL"] += rows
            elif number is None or number >= (END_OF_TIME - EPOCH) / _SLOT:
                self._slots[None] += rows
            else:
                self._slots[EPOCH + int(number) * _SLOT] += rows
        self.rows = self._slots.total()
        self._by_day = grouped(sorted(filter(None, self._slots)), lambda slot: str(slot.date()))

    def all(self) -> Iterator[Window | None]:
        slots = (slot for some in self._by_day.values() for slot in some)
        for some in batches(slots, _ROWS, self._slots.__getitem__):
            yield Window(some[0], some[-1] + _SLOT)
        if None in self._slots:
            yield None

    def of_day(self, day: str) -> list[Window | None]:
        """They cover all of it, also where Snowflake has nothing."""
        if day == UNDATED:
            return [None]
        start = datetime.fromisoformat(day).replace(tzinfo=UTC)
        cuts = [some[0] for some in batches(self._by_day[day], _ROWS, self._slots.__getitem__)]
        return [Window(*pair) for pair in pairwise([start, *cuts[1:], start + _DAY])]

    def read(self, window: Window | None) -> Copies:
        where = (
            f"{FROM_TIME} AND {FROM_TIME.replace('>=', '<')}"
            if window
            else f"({FROM_TIME} OR event_time IS NULL)"
        )
        times = map(datetime.isoformat, window or [END_OF_TIME])
        return self._stored.read(f"{where} AND deployment {IS_AMONG}", *times, self._ours)
