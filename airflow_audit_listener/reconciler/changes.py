"""The triggers, marks and clears of one run that took effect, one change for each request."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..model.changes import Change
from ..model.events import Event, label_of
from ..model.snapshots import Action, RunView
from ..plumbing.batching import grouped
from ..plumbing.text import fit
from . import blame
from .draft import Draft
from .matches import Match

_MAX_TARGET = 1000


def find(view: RunView, draft: Draft, matches: Sequence[Match], *, is_new: bool) -> list[Event]:
    trigger = view.trigger() if is_new else None
    done = [*filter(None, [trigger]), *draft.marks, *_requeues(view), *_clears(view, matches)]
    look, events = draft.look, []
    for same in grouped(done, lambda action: (action.at, action.kind)).values():
        if not draft.was_pruned(same[0].at):
            event = _change(view, same).event(look.settings.deployment, draft.run_key)
            events.append(replace(event, source="backfill") if look.backfill else event)
    return events


def _change(view: RunView, same: Sequence[Action]) -> Change:
    action, ref = same[0], view.run.ref
    named = [one for one in view.actions().anywhere(action.kind) if one.at == action.at] or same
    tasks = sorted({label_of(one.task_id, one.map_index) for one in named if one.task_id})
    target = fit(", ".join(tasks), _MAX_TARGET) or ref.run_id
    details = {"run_id": ref.run_id, "via": action.via, "state": action.state, "note": action.note}
    return Change(action.kind, action.at, target, ref.dag_id, action.actor, details, (action.at,))


def _requeues(view: RunView) -> list[Action]:
    queued_at = view.run.queued_at
    marks = (mark for mark in view.actions().on(None, "mark") if mark.state == "queued")
    return [m for m in marks if queued_at and m.at <= queued_at and blame.led_to(m, queued_at)][-1:]


def _clears(view: RunView, matches: Sequence[Match]) -> Iterator[Action]:
    """A clear shows in the tries that it has put aside."""
    successors = {match.previous.id: match.attempt for match in matches if match.previous}
    for match in matches:
        attempt, successor = match.attempt, successors.get(match.id)
        if attempt.current:
            continue
        until = (successor.queued_at or successor.ended_at) if successor else None
        clear = blame.clear_between(view, attempt, attempt.started_at or match.ended_at, until)
        if clear and _reaches(clear, match):
            yield clear


def _reaches(clear: Action, match: Match) -> bool:
    attempt = match.attempt
    retries_anyway = attempt.retrying and attempt.tries_left
    if clear.only_failed:
        has_failed = attempt.outcome in ("failed", "upstream_failed") and match.ended_at <= clear.at
        return has_failed and not retries_anyway
    return clear.names_the_run or not retries_anyway
