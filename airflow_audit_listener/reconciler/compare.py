"""Decides what to add to the journal for one run. It does no I/O of its own."""

from collections.abc import Iterable
from typing import NamedTuple

from ..events import Event
from ..facts import RunView
from . import passes
from .attempts import Attempts, close_deleted
from .ledger import Ledger, Terms


class Outcome(NamedTuple):
    events: list[Event]
    is_open: bool  # more is to come
    waiting: bool  # and it may come with no change in Airflow's tables
    notes_in_use: set[str]


def compare(run_key: str, view: RunView | None, known: Iterable[Event], terms: Terms) -> Outcome:
    """`view` is None for a run that was deleted."""
    ledger = Ledger(run_key, known, terms)
    if view is None:
        close_deleted(ledger, set())
        passes.close_others(ledger, "REMOVED", None)
        return Outcome(ledger.added, False, False, set())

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
        unsealed.add(view.run.note_key)
    is_open = waiting or ledger.has_open_start or not view.run.finished
    return Outcome(ledger.added, is_open, waiting, unsealed)
