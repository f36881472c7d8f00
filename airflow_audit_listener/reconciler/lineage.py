"""Where an attempt hangs in its trace, and which failure blocked a task."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from ..facts import Shape

MAX_LINKS = 16
_ENDED_AT = attrgetter("ended_at")


class Ran(NamedTuple):
    """An attempt whose span has been sent, or will be."""

    ended_at: datetime
    span_id: str
    trace_id: str
    task_id: str


def nearest_ancestors(shape: Shape, task_id: str, counts: Callable[[str], bool]) -> Iterator[str]:
    """The closest upstream tasks that count, looking through those that do not."""
    seen = {task_id}
    frontier = [task_id]
    while frontier:
        for upstream in shape.upstream.get(frontier.pop(), ()):
            if upstream not in seen:
                seen.add(upstream)
                if counts(upstream):
                    yield upstream
                else:
                    frontier.append(upstream)


class Lineage:
    def __init__(self, ran: Iterable[Ran]) -> None:
        self._ran: dict[tuple[str, str], list[Ran]] = defaultdict(list)
        for one in sorted(ran):
            self._ran[one.trace_id, one.task_id].append(one)

    def upstream_spans(
        self, shape: Shape, task_id: str, trace_id: str, start: datetime
    ) -> list[str]:
        """Those that ended before `start`, the last first. The first is thus the critical path."""

        def ended_before(task: str) -> list[Ran]:
            attempts = self._ran.get((trace_id, task), [])
            end = bisect_right(attempts, start, key=_ENDED_AT)
            return attempts[max(0, end - MAX_LINKS - 1) : end]

        ancestors = nearest_ancestors(shape, task_id, lambda task: bool(ended_before(task)))
        found = sorted((one for task in ancestors for one in ended_before(task)), reverse=True)
        return [one.span_id for one in found[: MAX_LINKS + 1]]
