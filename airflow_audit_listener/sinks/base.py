"""What a sink is. Any exception but `Refused` means: try again later."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from ..events import Event


class Refused(Exception):
    """The sink will never take one of these events."""


class Tended(NamedTuple):
    sent: bool = False
    again_in: float = math.inf


class Sink(ABC):
    page_size = 1000
    flush_interval: float = 0
    longest_back_off: float = 30
    sends_on_delivery = True  # False if `deliver` only stores, and `tend` sends

    @abstractmethod
    def deliver(self, events: Sequence[Event]) -> None:
        """Take these events, within a deadline. They may have been offered before."""

    @abstractmethod
    def check(self) -> str:
        """Reach the real destination, and describe it."""

    def tend(self, *, hurried: bool) -> Tended:
        """Do work that falls due with time, not with events."""
        return Tended()

    def rest(self) -> None:  # noqa: B027
        """Let go of connections."""
