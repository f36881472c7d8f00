"""Decides what to add to the journal for one run. It does no I/O of its own."""

from collections.abc import Sequence
from typing import NamedTuple

from ..model.events import Event
from ..model.snapshots import Attempt, RunView
from . import passes, reuse
from .attempts import Attempts, close_deleted
from .ledger import Ledger, Terms


class Outcome(NamedTuple):
    events: list[Event]
    is_open: bool  # more is to come
    waiting: bool  # and it may come with no change in Airflow's tables
    notes_in_use: set[str]
    unexplained: Sequence[Attempt] = ()  # their logs have to be read


def compare(run_key: str, view: RunView | None, known: Sequence[Event], terms: Terms) -> Outcome:
    """`view` is None for a run that was deleted."""
    of_deleted, known = reuse.split(view, known) if view else (known, ())
    deleted = Ledger(run_key, of_deleted, terms)
    close_deleted(deleted, set())
    passes.close_others(deleted, "REMOVED", None)
    if view is None:
        return Outcome(deleted.added, False, False, set())

    ledger = Ledger(run_key, known, terms, reuse=len(deleted.passes))
    passes.begin(view, ledger)
    attempts = Attempts(view, ledger)
    attempts.reconcile()
    close_deleted(ledger, {case.id for case in attempts.cases})

    # The run's END dispatches its mail, so it comes after every failure.
    waiting = bool(attempts.waiting)
    failures_to_come = any(a.outcome == "failed" and not a.retrying for a in attempts.waiting)
    if view.run.finished and not failures_to_come:
        waiting |= not passes.end(view, ledger)

    unsealed = {case.attempt.note_key for case in attempts.cases if not case.attempt.outcome}
    unsealed |= {attempt.note_key for attempt in attempts.waiting}
    if failures_to_come:
        unsealed.update(view.run.note_keys.values())
    is_open = waiting or ledger.has_open_start or not view.run.finished
    return Outcome(deleted.added + ledger.added, is_open, waiting, unsealed, attempts.unexplained)
