"""Adds up a table's rows by day. Where a sum is not the seals', it compares them one by one."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime

from sqlalchemy import select

from .. import journal
from ..host.database import engine
from ..journal.events import IS_CHANGE
from ..journal.schema import event as events
from ..model.events import Event
from ..model.seals import Period, Row, Sealing, Tallies, Tally, day_of, plain, row_of
from ..plumbing.batching import BOUND_VALUES, batches
from ..sinks.snowflake.stored import Copies, Stored, StoredTable
from . import differences
from .differences import Difference, day_of_row
from .windows import Window, Windows

_NAMED = 10_000  # of the rows in a day that the journal does not know
_IS_OF = {
    "attempts": events.c.task_id.is_not(None),
    "runs": events.c.task_id.is_(None) & ~IS_CHANGE,
    "changes": IS_CHANGE,
}


class TableCheck:
    def __init__(
        self,
        key: str,
        stored: StoredTable,
        sealing: Sealing,
        sealed: Tallies,
        ours: set[str],
        since: datetime,
    ) -> None:
        """`since` is the start of a day."""
        self._key, self._stored, self._sealing, self._since = key, stored, sealing, since
        self._sealed = {
            p: t for p, t in sealed.items() if p.table == key and p.day >= day_of(since)
        }
        self._judged: set[int] = set()
        self.windows = Windows(stored, ours, since)
        self.unsealed = 0

    def differences(self, advance: Callable[[int], None]) -> Iterator[Difference]:
        surplus: Tallies = defaultdict(Tally)
        for window in self.windows.all():
            copies = [copy for same in self.windows.read(window).values() for copy in same]
            for loaded_at, row in copies:
                if self._sealing.predates(row, loaded_at):
                    self.unsealed += 1
                else:
                    self._add(surplus, row)
            advance(len(copies))
        periods = surplus.keys() | self._sealed.keys()
        days = {p.day for p in periods if surplus[p] != self._sealed.get(p, Tally())}
        for day in sorted(days | self._days_from_before_seals()):
            yield from self._examine(day)

    def _add(self, tallies: Tallies, row: Row) -> tuple[Period, Tally]:
        period = Period(self._key, day_of_row(row), row["deployment"])
        tally = Tally.of(self._sealing.secret, row)
        tallies[period] = tallies[period].plus(tally)
        return period, tally

    def _days_from_before_seals(self) -> set[str]:
        """Those of which the journal still has such rows."""
        old = (events.c.seq < self._sealing.first_seq, events.c.event_time >= self._since)
        query = (
            select(events.c.event_time)
            .where(*old, _IS_OF[self._key])
            .execution_options(stream_results=True)
        )
        with engine().connect() as db:
            return {day_of(time) for time in db.execute(query).scalars()}

    def _examine(self, day: str) -> Iterator[Difference]:
        known: Tallies = defaultdict(Tally)  # of the rows that the journal has
        unknown: Tallies = defaultdict(Tally)  # of Snowflake's other rows
        named: list[tuple[Period, Tally, Row]] = []
        for window in self.windows.of_day(day):
            there = self.windows.read(window)
            for page in self._journal(window) if window else ():
                yield from self._judge(
                    [e for e in page if not self._takes_its_row(e, there, known)]
                )
            yield from self._judge(self._strays(there))
            for copies in there.values():
                new = [one for one in copies if not self._sealing.predates(one.row, one.loaded_at)]
                if new and copies[1:]:
                    yield differences.doubled(self._stored.table, copies)
                if new and new[0] is copies[0]:
                    named.append((*self._add(unknown, new[0].row), new[0].row))
                    del named[_NAMED:]
        for period in {p for p in self._sealed if p.day == day} | unknown.keys():
            pruned = self._sealed.get(period, Tally()).minus(known[period])
            yield from self._surplus(period, unknown[period].minus(pruned), pruned, named)

    def _surplus(
        self,
        period: Period,
        surplus: Tally,
        pruned: Tally,
        named: Sequence[tuple[Period, Tally, Row]],
    ) -> Iterator[Difference]:
        for own, tally, row in named:
            if own == period and (pruned == Tally() or tally == surplus):
                surplus = surplus.minus(tally)
                yield differences.inserted(self._stored.table, row, {period: tally})
        if surplus != Tally():
            yield differences.of_period(self._stored.table, period, surplus)

    def _journal(self, window: Window) -> Iterator[list[Event]]:
        during = (events.c.event_time >= window.start, events.c.event_time < window.end)
        with engine().connect() as db:
            seqs = (
                db.execute(select(events.c.seq).where(*during, _IS_OF[self._key])).scalars().all()
            )
        for some in batches(seqs, 2000):
            with engine().connect() as db:
                page = journal.read_all(db, events.c.seq.in_(some))
            yield page

    def _takes_its_row(self, event: Event, there: Copies, known: Tallies) -> bool:
        """Takes what the event accounts for out of `there`. Returns whether that is in order."""
        copies = there.get(event.audit_id, [])
        if self._sealing.covers(event):
            self._add(known, row := plain(row_of(event)))
            return [copy.row for copy in there.pop(event.audit_id, [])] == [row]
        if event.seq < self._sealing.first_seq:
            there.pop(event.audit_id, None)
            return len(copies) == 1 and copies[0].row.get("status") == event.status
        if len(copies) == 1 and self._stored.as_landed(event, copies[0], self._sealing):
            del there[event.audit_id]  # it has landed since the seals were read
        return True

    def _strays(self, there: Copies) -> list[Event]:
        """Takes out the rows whose events have another time, and returns those events."""
        found = []
        for some in batches(filter(None, there), BOUND_VALUES):
            with engine().connect() as db:
                found += journal.read_all(db, events.c.audit_id.in_(some), _IS_OF[self._key])
        strays = list(filter(self._sealing.covers, found))
        for event in strays:
            del there[event.audit_id]
        return strays

    def _judge(self, suspects: Sequence[Event]) -> Iterator[Difference]:
        """By all the rows that have their ids, whatever those say of time and deployment."""
        for some in batches((e for e in suspects if e.seq not in self._judged), BOUND_VALUES):
            there = self._stored.look_up(event.audit_id for event in some)
            for event in some:
                self._judged.add(event.seq)
                copies, is_sealed = there[event.audit_id], self._sealing.covers(event)
                row = row_of(event if is_sealed else self._stored.fitted(event))
                found = differences.of_known_row(
                    self._stored.table, row, copies, is_sealed=is_sealed
                )
                if found and (is_sealed or not _is_predecessor(row, copies)):
                    yield found


def _is_predecessor(row: Row, copies: Sequence[Stored]) -> bool:
    """Before seals, the journal did not note that an earlier execution had taken a row's id."""
    return len(copies) == 1 and copies[0].row.get("event_time") != plain(row)["event_time"]
