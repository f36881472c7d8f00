"""What we know of the rows that were streamed to one table.

An append's offset token is the `audit_id` of its last row. Unlike a `seq`, that is not used again
after a restore, so a token that we do not expect shows that the table has rows we know nothing of.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from ..plumbing.text import count_of


class Status(NamedTuple):
    """Of a channel, as Snowflake tells it."""

    offset_token: str | None
    dropped: int  # rows, ever
    last_error: str


@dataclass(slots=True)
class Stream:
    """It is stored before each append, so that the next leader can tell what became of that."""

    id: str  # the key of its table
    path: str  # of its channel
    offset_token: str | None
    dropped: int
    appended_at: datetime
    in_flight: list[str] = field(default_factory=list)  # appended after `offset_token`, in order
    # Those before it that may be offered again: each with None, or with why it may be missing.
    committed: dict[str, str | None] = field(default_factory=dict)

    def follow(self, status: Status) -> bool:
        """Returns False if the channel has not come there by our appends."""
        if status.offset_token in self.in_flight:
            count = self.in_flight.index(status.offset_token) + 1
            ids, self.in_flight = self.in_flight[:count], self.in_flight[count:]
            self.committed |= dict.fromkeys(ids, self._fault(status, count))
        elif status.offset_token != self.offset_token:
            return False
        self.offset_token, self.dropped = status.offset_token, status.dropped
        return True

    def _fault(self, status: Status, count: int) -> str | None:
        if status.dropped <= self.dropped:
            return None
        dropped = f"{status.dropped - self.dropped:,} of {count_of(count, 'row')}"
        return f"Snowpipe Streaming dropped {dropped} ({status.last_error})."
