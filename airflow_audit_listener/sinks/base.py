"""What a sink is. An exception from one means: try again later."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy.engine import Connection

from ..host.secrets import describe
from ..journal import cursors
from ..journal.lease import Term
from ..model.events import Event
from ..model.settings import Settings


class Refused(Exception):
    """The destination blames what it was sent. A sick one does that too, so see `sift`."""


class Unwanted(Exception):
    """The destination has no use for this kind of data, and nobody said that it should."""


class Busy(Exception):
    """The destination has asked us to wait."""

    def __init__(self, said: str, seconds: float) -> None:
        super().__init__(said)
        self.seconds = seconds


class Receipt(NamedTuple):
    sent: bool = False  # whether the destination has really taken something
    refused: Mapping[int, str] = {}  # reasons, by `seq`
    again_in: float = math.inf  # seconds until more falls due
    landed: Mapping[int, Event] = {}  # in an archive: those that are now rows, as they are there
    settled: int | None = None  # how many events it is for; any later ones are offered again

    def __or__(self, other: "Receipt") -> "Receipt":
        return Receipt(self.sent or other.sent, {**self.refused, **other.refused})


class Sink(ABC):
    name: str  # of its cursor in the journal, so it never changes
    remedy: str  # what `doctor` advises when `check` fails
    is_archive = False  # it is owed every row, and lets the journal be pruned
    reads_events = True  # else it goes by the clock
    feeds_others = False  # they have work when it has done some
    carries_mail = False  # Airflow's own mail is muted only while it moves
    page_size = 1000
    flush_interval: float = 0  # seconds between sendings, also across leaders
    pace: float = 0  # seconds for which events gather after some were taken

    def __init__(self, settings: Settings, term: Term | None = None) -> None:
        """Raise `Paused` for a bad setting."""
        self.settings, self.term = settings, term

    @classmethod
    def is_configured(cls, settings: Settings) -> bool:
        return True

    @classmethod
    def register(cls, db: Connection) -> None:
        start = cursors.NO_EVENTS if not cls.reads_events else 0 if cls.is_archive else None
        cursors.register(db, cls.name, start)

    def back_off_limit(self, error: BaseException) -> float:
        return 30

    def deliver(self, events: Sequence[Event]) -> Receipt:
        """Take these events, within a deadline. They may have been offered before."""
        raise NotImplementedError

    @abstractmethod
    def check(self) -> str:
        """Reach the real destination, and describe it. Raise a `Warning` if it works in part."""

    def send_due(self, *, hurried: bool) -> Receipt:
        """Do work that falls due with time, not with events."""
        return Receipt()

    def close(self) -> None:  # noqa: B027
        """Let go of connections."""


Send = Callable[[Sequence[Event]], None]


def sift(events: Sequence[Event], send: Send) -> Receipt:
    """Send the events, and single out those that are refused while others are taken.

    Where nothing is taken the destination is down, and its refusal is raised.
    """
    if not events:
        return Receipt()
    try:
        send(events)
        return Receipt(sent=True)
    except Refused:
        probes = (events[-1], events[0], random.choice(events)) if len(events) > 1 else ()
        if not (taken := next((one for one in probes if not _halve([one], send)), None)):
            raise
    refused = _halve([event for event in events if event is not taken], send)
    if len(refused) > 1:
        send([taken])  # it may have gone down in the meantime
    return Receipt(True, refused)


def _halve(events: Sequence[Event], send: Send) -> dict[int, str]:
    try:
        send(events)
    except Refused as refusal:
        if len(events) == 1:
            return {events[0].seq: describe(refusal)}
        middle = len(events) // 2
        return _halve(events[:middle], send) | _halve(events[middle:], send)
    return {}
