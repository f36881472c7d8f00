"""Matches each attempt in Airflow with what the journal and the hooks know of it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from ..causes.children import hides_a_child
from ..model import ids
from ..model.notes import Note
from ..model.snapshots import Attempt, RunView
from .draft import Draft


@dataclass(slots=True)
class Match:
    attempt: Attempt
    id: str
    span_id: str
    notes: Sequence[Note]
    ran: bool
    previous: "Match | None"

    def note(self, kind: str) -> Note | None:
        return next((note for note in reversed(self.notes) if note.kind == kind), None)

    @property
    def hides_its_cause(self) -> bool:
        """Its hand-over only says that a child failed, as the task could not read its own log."""
        own = self.note("end")
        return bool(own and hides_a_child(own.error_message))

    @property
    def account(self) -> Note | None:
        """The note that best says how its process ended."""
        own, logged = self.note("end"), self.note("log")
        return logged if not own or (self.hides_its_cause and logged and logged.error_type) else own

    @property
    def ended_at(self) -> datetime:
        ended_at, queued_at = self.attempt.ended_at, self.attempt.queued_at
        # Up to Airflow 3.3, a try that never ran can show the end of the one before.
        if ended_at is None or (queued_at and ended_at < queued_at and not self.ran):
            return self.attempt.changed_at
        return ended_at


def match_attempts(view: RunView, draft: Draft) -> Iterator[Match]:
    ref, deployment = view.run.ref, draft.look.settings.deployment
    by_place = defaultdict(list)
    for known in draft.attempts.values():
        by_place[known.first.task_id, known.first.map_index, known.first.try_number].append(known)
    latest: dict[object, Match] = {}
    earlier_starts: dict[object, set[datetime | None]] = defaultdict(set)
    for attempt in view.attempts:
        notes = view.notes.get(attempt.note_key, ())
        attempt = _with_times(attempt, notes)
        place = (attempt.task_id, attempt.map_index, attempt.try_number)
        # Without an id on both sides (Airflow 2, or an upgrade from it) the place alone decides.
        same = (
            known
            for known in by_place.get(place, ())
            if known.first.airflow_id in (None, attempt.airflow_id) or not attempt.airflow_id
        )
        position = (attempt.task_id, attempt.map_index, attempt.region)
        if entry := next(same, None):
            attempt_id, ran = entry.first.attempt_id, bool(entry.start)
            span_id = ids.span_id(attempt_id)
            earlier_starts[position].add(entry.first.started_at)
        else:
            row_id = attempt.airflow_id or ref.id
            attempt_id = ids.attempt_id(deployment, ref.dag_id, ref.run_id, *place, row_id)
            span_id = ids.span_id(attempt_id)  # as its process has worked it out
            if draft.reuse:
                attempt_id = ids.digest(attempt_id, *draft.reuse)
            own_process = attempt.had_process and attempt.started_at not in earlier_starts[position]
            ran = attempt.active or own_process
        earlier_starts[position].add(attempt.started_at)
        latest[position] = Match(attempt, attempt_id, span_id, notes, ran, latest.get(position))
        yield latest[position]


def _with_times(attempt: Attempt, notes: Sequence[Note]) -> Attempt:
    """Under `dags test`, Airflow 2 stores no start, and no time at all of a try that it retries."""
    own = next((note for note in reversed(notes) if note.kind == "end"), None)
    if attempt.started_at or not attempt.outcome or not own or own.wall_sec is None:
        return attempt
    made_at = datetime.fromtimestamp(own.made_at, UTC) if own.made_at else None
    ended_at = attempt.ended_at or made_at
    started_at = ended_at and ended_at - timedelta(seconds=own.wall_sec)
    return replace(attempt, started_at=started_at, ended_at=ended_at, had_process=bool(ended_at))
