"""One page of a long list."""

from collections.abc import Sequence
from typing import Generic, TypeVar

T = TypeVar("T")


class Paged(Generic[T]):
    def __init__(self, everything: Sequence[T], number: int, size: int) -> None:
        self.total = len(everything)
        self.last = max(-(-self.total // size), 1)
        self.number = min(number, self.last)  # a list can shrink under an open tab
        self.shown = everything[(self.number - 1) * size : self.number * size]
