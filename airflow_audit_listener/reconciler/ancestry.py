"""Where an attempt hangs in its trace, and which failures blocked a task."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from ..model.events import MAX_LINKS, Event
from ..model.snapshots import DagVersion, RunView, Seat
from ..model.stored import Context, Link
from .draft import Draft
from .matches import Match


class _Span(NamedTuple):
    ended_at: datetime
    span_id: str


def _nearest_upstream(
    dag: DagVersion, task_id: str, counts: Callable[[str], bool]
) -> Iterator[str]:
    """The closest tasks that count, looking through those that do not."""
    seen = {task_id}
    frontier = [task_id]
    while frontier:
        for upstream in dag.upstream.get(frontier.pop(), ()):
            if upstream not in seen:
                seen.add(upstream)
                if counts(upstream):
                    yield upstream
                else:
                    frontier.append(upstream)


class Ancestors:
    """What the ends of a run's attempts mean to those downstream, by task."""

    def __init__(self) -> None:
        self.spans: dict[tuple[str | None, str], list[_Span]] = defaultdict(list)  # in order
        self.failed: dict[str, set[Seat]] = defaultdict(set)
        self._placed: dict[Seat, list[tuple[str | None, _Span]]] = defaultdict(list)

    def forget(self, seat: Seat) -> None:
        self.failed[seat[0]].discard(seat)
        for trace_id, span in self._placed.pop(seat, ()):
            spans = self.spans[trace_id, seat[0]]
            del spans[bisect_left(spans, span)]

    def add_span(self, seat: Seat, trace_id: str | None, span: _Span) -> None:
        self._placed[seat].append((trace_id, span))
        insort(self.spans[trace_id, seat[0]], span)


class Ancestry:
    """Make it once every START is in the draft. It brings `ancestors` up to date."""

    def __init__(
        self, view: RunView, draft: Draft, matches: Sequence[Match], ancestors: Ancestors
    ) -> None:
        self._view = view
        self._draft = draft
        self._ancestors = ancestors
        for match in matches:
            ancestors.forget(match.attempt.seat)
        for match in matches:
            attempt = match.attempt
            if attempt.state_now == "failed":
                ancestors.failed[attempt.task_id].add(attempt.seat)
            if not attempt.retrying and (start := self._sent(match)) and start.span_id:
                ancestors.add_span(
                    attempt.seat, start.trace_id, _Span(match.ended_at, start.span_id)
                )

    def blockers(self, match: Match) -> list[str]:
        dag = self._view.dag(match.attempt.dag_version_id)
        failed = self._ancestors.failed
        return sorted(_nearest_upstream(dag, match.attempt.task_id, lambda t: bool(failed[t])))

    def parents(self, match: Match, start: Event) -> Context:
        """With links. An attempt gets no span unless it has a root that will be sent."""
        if not (start.started_at and (root := self._draft.root_span(start.trace_id))):
            return {}
        upstream = self._upstream(match, start.trace_id, start.started_at)
        waited_for = upstream.pop(0) if upstream else None
        links: list[Link] = [(start.trace_id, span_id) for span_id in upstream]
        if match.previous and (retried := self._sent(match.previous)):
            links.insert(0, (retried.trace_id, retried.span_id))
        sampled = (match.attempt.trace or self._view.run.trace).sampled
        return {
            "parent": waited_for or root,
            "root_span": root,
            "after": waited_for,
            "links": links[:MAX_LINKS],
            "sampled": sampled,
        }

    def _upstream(self, match: Match, trace_id: str | None, started_at: datetime) -> list[str]:
        """The spans that ended before this one started, the last first."""

        def ended_before(task_id: str) -> list[_Span]:
            spans = self._ancestors.spans.get((trace_id, task_id), [])
            end = bisect_right(spans, started_at, key=attrgetter("ended_at"))
            return spans[max(0, end - MAX_LINKS - 1) : end]

        dag = self._view.dag(match.attempt.dag_version_id)
        tasks = _nearest_upstream(dag, match.attempt.task_id, lambda t: bool(ended_before(t)))
        spans = sorted((span for task_id in tasks for span in ended_before(task_id)), reverse=True)
        return [span.span_id for span in spans[: MAX_LINKS + 1]]

    def _sent(self, match: Match) -> Event | None:
        """Its START, if its span has been sent or is about to be."""
        entry = self._draft.attempts.get(match.id)
        if not (entry and match.attempt.outcome):
            return None
        historic = match.ended_at < self._draft.look.watching_since
        return None if historic or (entry.last.historic and not entry.is_open) else entry.start
