"""Cuts work into batches and groups."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
K = TypeVar("K")

BOUND_VALUES = 5000  # in one statement; every database takes this many


def batches(
    items: Iterable[T], limit: int, size: Callable[[T], int] = lambda _: 1
) -> Iterator[list[T]]:
    """Each within `limit` in all, except that a larger item makes a batch by itself."""
    batch: list[T] = []
    total = 0
    for item in items:
        total += (added := size(item))
        if batch and total > limit:
            yield batch
            batch, total = [], added
        batch.append(item)
    if batch:
        yield batch


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """In their order. A key that none has gives an empty list."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
