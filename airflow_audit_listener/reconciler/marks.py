"""Marks on what had already ended. Airflow's tables show the last, and its event log shows all."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import groupby

from ..model.snapshots import Action, RunView
from . import blame
from .draft import Entry
from .matches import Match

_STATES = ("success", "failed", "skipped")


def _took_effect(
    marks: Sequence[Action], ended_at: datetime, changed_at: datetime, state: str | None
) -> list[Action]:
    """A request is logged before it is carried out, and also if it then fails."""
    valid = (one for one in marks if one.names_the_run and one.state in _STATES)
    found = [one for one in valid if ended_at < one.at <= changed_at]
    while found and found[-1].state != state:
        found.pop()
    return [next(same) for _, same in groupby(found, lambda mark: mark.state)]


def on_attempt(view: RunView, match: Match) -> list[Action]:
    attempt = match.attempt
    own = [mark for mark in view.actions().on(attempt, "mark") if mark.task_id]
    state = attempt.remarked or attempt.outcome
    return _took_effect(own, match.ended_at, attempt.changed_at, state) if own else []


def on_run(view: RunView, ended_at: datetime) -> list[Action]:
    endings = [m for m in view.actions().on(None, "mark") if m.state in ("success", "failed")]
    return _took_effect(endings, ended_at, view.run.changed_at, view.run.state)


def not_yet_in(entry: Entry, marks: Sequence[Action]) -> Iterator[Action]:
    """Those that change what the entry says. Add each before taking the next."""
    # Format 0001 gave a run's marks the time of its end, so those can only be counted.
    undated = sum(one.event_time == one.ended_at for one in entry.overrides)
    for mark in marks[undated:]:
        if mark.at > entry.last.event_time and not entry.shows(mark.state):
            yield mark


def attempt_before(view: RunView, match: Match) -> Match:
    """The attempt as it ended, if it was marked before we saw that."""
    attempt = match.attempt
    if attempt.remarked or not (later := on_attempt(view, match)):
        return match
    ending, own = _ending(view.actions().on(attempt, "mark"), match.ended_at), match.note("end")
    outcome = ending or (own and own.state) or later[0].state
    changed_at = match.ended_at if ending or (own and own.state) else later[0].at
    retrying = attempt.retrying and outcome == "failed"
    before = replace(attempt, outcome=outcome, retrying=retrying, changed_at=changed_at)
    return replace(match, attempt=before)


def run_before(view: RunView, ended_at: datetime) -> RunView:
    """The run as it ended, if it was marked before we saw that."""
    if not (later := on_run(view, ended_at)):
        return view
    hinted = (
        state
        for state in ("failed", "success")
        for hint in view.notes.get(view.run.note_keys.get(state, ""), ())
        if blame.BY_HAND not in (hint.error_message or "")
    )
    known = _ending(view.actions().on(None, "mark"), ended_at) or next(hinted, None)
    state, changed_at = known or str(later[0].state), ended_at if known else later[0].at
    return replace(view, run=replace(view.run, state=state, changed_at=changed_at))


def _ending(marks: Sequence[Action], ended_at: datetime) -> str | None:
    """The state given by the mark that ended it, if one did."""
    before = (mark for mark in reversed(marks) if mark.at <= ended_at and mark.state != "queued")
    return next((mark.state for mark in before if blame.led_to(mark, ended_at)), None)
