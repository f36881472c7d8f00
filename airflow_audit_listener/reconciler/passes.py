"""Events about the run itself. A pass lasts from its start to its end, or to a clear."""

from datetime import datetime
from typing import Any

from .. import ids
from ..events import END, OVERRIDE, START, Event, seconds_between
from ..facts import RunView
from . import blame
from .ledger import HINT_PATIENCE, Ledger

_SCHEDULERS_OWN = (blame.Verdict(), blame.TASK_FAILURE, blame.DEADLOCK)


def begin(view: RunView, ledger: Ledger) -> None:
    run, deployment = view.run, ledger.terms.settings.deployment
    started_at = None if run.state == "queued" else run.started_at
    pass_id = ids.digest(deployment, ledger.run_key, run.clear_number, started_at)
    close_others(ledger, "CLEARED", run.queued_at, keep=pass_id)
    ledger.pass_id = pass_id
    if started_at and pass_id not in ledger.passes and not ledger.was_pruned(started_at):
        hooked, actor = bool(view.notes), blame.starter_of_run(view)
        ledger.add(_blank(view, ledger), START, "RUNNING", started_at, hooked=hooked, actor=actor)


def close_others(ledger: Ledger, status: str, at: datetime | None, keep: str | None = None) -> None:
    """Airflow fires no end hook for a run that is cleared or deleted while it is going."""
    for pass_id, entry in list(ledger.passes.items()):
        if entry.is_open and pass_id != keep:
            end = at if at and at > entry.first.event_time else ledger.terms.now
            ledger.pass_id = pass_id
            context = _root(entry.first, ledger)
            ledger.add(entry.first, END, status, end, hooked=False, ended_at=end, context=context)


def end(view: RunView, ledger: Ledger) -> bool:
    """Record the end of a finished run. False if that has to wait."""
    run, status = view.run, view.run.state.upper()
    entry = ledger.passes.get(ledger.pass_id)
    ended_at = run.ended_at or run.changed_at
    if entry.last.status == status if entry else ledger.was_pruned(ended_at):
        return True
    hooked = run.note_key in view.notes
    if not hooked and ledger.terms.now < ended_at + HINT_PATIENCE and not ledger.terms.backfill:
        return False
    had_ended = not entry.is_open if entry else ledger.was_pruned(run.started_at)
    verdict = blame.of_run(view, had_ended=had_ended)
    base = _blank(view, ledger)
    context = _root(base, ledger) | {"sampled": run.trace.sampled}
    if run.trace.sampled is not None and verdict in _SCHEDULERS_OWN:
        context["root"] = False  # Airflow's own tracing sends it, but not for a timeout or a mark
    if verdict.error_type and verdict != blame.TASK_FAILURE:
        context["unfinished"] = _unfinished(view, ended_at)
    ledger.add(
        base,
        OVERRIDE if had_ended else END,
        status,
        ended_at,
        hooked=hooked,
        ended_at=ended_at,
        context=context,
        **verdict._asdict(),
    )
    return True


def _blank(view: RunView, ledger: Ledger) -> Event:
    run = view.run
    return ledger.blank(
        run,
        ledger.pass_id,
        started_at=run.started_at,
        queued_sec=seconds_between(run.queued_at, run.started_at),
        trace_id=run.trace.trace_id,
        span_id=run.trace.span_id,
    )


def _root(of: Event, ledger: Ledger) -> dict[str, Any]:
    earlier = [entry.last for entry in ledger.passes.values() if entry.last.span_id != of.span_id]
    return {"root": True, "links": [[root.trace_id, root.span_id] for root in earlier[-1:]]}


def _unfinished(view: RunView, ended_at: datetime) -> dict[str, list[str]]:
    """The tasks that the run's end cut short, with their recipients; else all its tasks."""
    latest = {(attempt.task_id, attempt.map_index): attempt for attempt in view.attempts}
    cut_short = {
        attempt.task_id
        for attempt in latest.values()
        if attempt.state_now is None
        or (attempt.state_now != "success" and attempt.changed_at > ended_at - HINT_PATIENCE)
    }
    recipients = view.shape(view.run.dag_version).recipients
    return {task: list(recipients.get(task, ())) for task in sorted(cut_short or recipients)}
