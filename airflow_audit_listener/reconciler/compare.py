"""Decides what to add to the journal for one run. It does no I/O of its own."""

from collections.abc import Sequence
from typing import NamedTuple

from ..model.events import CHANGE, Event
from ..model.snapshots import Attempt, RunView
from . import changes, passes, reuse
from .ancestry import Ancestors
from .attempts import AttemptEvents, close_deleted
from .draft import Draft, Look


class Comparison(NamedTuple):
    events: list[Event]
    is_open: bool  # more is to come
    waiting: bool  # and it may come with no change in Airflow's tables
    notes_in_use: set[str]
    unexplained: Sequence[Attempt] = ()  # their logs have to be read
    changes: Sequence[Event] = ()
    awaited: Sequence[Attempt] = ()


def compare(
    run_key: str, view: RunView | None, known: Sequence[Event], look: Look, ancestors: Ancestors
) -> Comparison:
    """`view` is None for a run that was deleted. `ancestors` has what a partial one leaves out."""
    recorded = {(event.action, event.event_time) for event in known if event.phase == CHANGE}
    known = [event for event in known if event.phase != CHANGE]
    of_deleted, known = reuse.split(view, known) if view else (known, ())
    deleted = Draft(run_key, of_deleted, look)
    close_deleted(deleted, set())
    passes.close_others(deleted, "REMOVED", None)
    if view is None:
        return Comparison(deleted.added, False, False, set())

    draft = Draft(run_key, known, look, reuse=len(deleted.passes))
    passes.begin(view, draft)
    attempts = AttemptEvents(view, draft)
    attempts.reconcile(ancestors)
    if not view.is_partial:
        close_deleted(draft, {match.id for match in attempts.matches})

    # The run's END dispatches its mail, so it comes after every failure.
    waiting = bool(attempts.waiting)
    failures_to_come = any(a.outcome == "failed" and not a.retrying for a in attempts.waiting)
    if view.run.finished and not failures_to_come:
        waiting |= not passes.end(view, draft)

    unsealed = {match.attempt.note_key for match in attempts.matches if not match.attempt.outcome}
    unsealed |= {attempt.note_key for attempt in attempts.waiting}
    if failures_to_come:
        unsealed.update(view.run.note_keys.values())
    is_open = waiting or draft.has_open_start or not view.run.finished
    was_triggered = any(action == "trigger" for action, _ in recorded) and not of_deleted
    is_new = not (known or was_triggered or (look.pruned_until and not look.backfill))
    found = changes.find(view, draft, attempts.matches, is_new=is_new)
    new = [event for event in found if (event.action, event.event_time) not in recorded]
    events = deleted.added + draft.added
    return Comparison(
        events, is_open, waiting, unsealed, attempts.unexplained, new, attempts.waiting
    )
