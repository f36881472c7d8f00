"""What earlier looks at a running run leave, so that the next reads only what has changed.

A partial look can only add rows sooner. A full one, as at the run's end, needs none of this.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from ..model.snapshots import Attempt, Run, Seat, Stamp
from .ancestry import Ancestors
from .compare import Comparison

MARGIN = timedelta(minutes=1)  # for slow commits and clocks that differ
_LIFE = timedelta(minutes=15)


@dataclass
class Memory:
    run: Run | None  # as the last full look found it
    made_at: datetime
    looked_at: datetime
    born_at: datetime | None = None
    stamps: set[Stamp] = field(default_factory=set)
    awaited: set[Seat] = field(default_factory=set)
    sealed: set[str] = field(default_factory=set)  # the keys of notes that no END needs any more
    ancestors: Ancestors = field(default_factory=Ancestors)

    def is_stale(self, now: datetime) -> bool:
        return now > self.made_at + _LIFE

    def holds_for(self, run: Run, now: datetime) -> bool:
        if not self.run or run.id_may_be_reused or self.is_stale(now):
            return False
        passes = {(one.state, one.clear_number, one.started_at) for one in (run, self.run)}
        return run.state == "running" and len(passes) == 1

    def changed_seats(self, stamps: set[Stamp]) -> set[Seat]:
        """Given the stamps since a margin before the last look."""
        new, self.stamps = stamps - self.stamps, stamps
        return self.awaited | {(task_id, index) for task_id, index, *_ in new}

    def add(self, seen: Sequence[Attempt], comparison: Comparison, now: datetime) -> None:
        self.looked_at = now
        self.awaited = {attempt.seat for attempt in comparison.awaited}
        self.sealed.update(attempt.note_key for attempt in seen)
        self.sealed -= comparison.notes_in_use
