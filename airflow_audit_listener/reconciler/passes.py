"""Events about the run itself. A pass lasts from its start to its end, or to a clear."""

from datetime import datetime
from typing import Any

from .. import ids
from ..events import END, OVERRIDE, START, Event, seconds_between
from ..facts import RunView
from . import blame
from .ledger import HINT_PATIENCE, Ledger

_DEADLOCK = "Deadlock", "No task was able to run"
TASK_FAILURE = "TaskFailure"
_AIRFLOW_SENDS_ROOT = (None, TASK_FAILURE, _DEADLOCK[0])  # with its own tracing on


def begin(view: RunView, ledger: Ledger) -> None:
    run = view.run
    started_at = None if run.state == "queued" else run.started_at
    pass_id = ids.digest(
        ledger.terms.settings.deployment,
        ledger.run_key,
        run.clear_number,
        started_at and started_at.timestamp(),
    )
    close_others(ledger, "CLEARED", run.queued_at, keep=pass_id)
    ledger.pass_id = pass_id
    if started_at and pass_id not in ledger.passes and not ledger.was_pruned(started_at):
        actor = blame.starter_of_run(view)
        ledger.add(
            _blank(view, ledger), START, "RUNNING", started_at, hooked=bool(view.notes), actor=actor
        )


def close_others(ledger: Ledger, status: str, at: datetime | None, keep: str | None = None) -> None:
    """Airflow fires no end hook for a run that is cleared or deleted while it is going."""
    for pass_id, entry in list(ledger.passes.items()):
        if entry.is_open and pass_id != keep:
            ended_at = at if at and at > entry.first.event_time else ledger.terms.now
            ledger.pass_id = pass_id
            context = _root(entry.first, ledger)
            ledger.add(
                entry.first, END, status, ended_at, hooked=False, ended_at=ended_at, context=context
            )


def end(view: RunView, ledger: Ledger) -> bool:
    """Record the end of a finished run. False if that has to wait."""
    run, status = view.run, view.run.state.upper()
    entry = ledger.passes.get(ledger.pass_id)
    ended_at = run.ended_at or run.changed_at
    if (entry and entry.last.status == status) or (not entry and ledger.was_pruned(ended_at)):
        return True
    hints = view.notes.get(run.note_key, ())
    if not hints and ledger.terms.now < ended_at + HINT_PATIENCE and not ledger.terms.backfill:
        return False
    mark = blame.mark_of_run(view)
    again = not entry.is_open if entry else ledger.was_pruned(run.started_at)
    error = None
    if run.state == "failed":
        said = {hint.error_message for hint in hints}
        error = blame.marked_failed(mark and mark.actor) if mark or again else _why(view, said)
    base = _blank(view, ledger)
    context = _root(base, ledger) | {"sampled": run.trace.sampled}
    if run.trace.sampled is not None and not mark:
        context["root"] = (error and error[0]) not in _AIRFLOW_SENDS_ROOT
    if error and error[0] != TASK_FAILURE:
        context["unfinished"] = _unfinished(view, ended_at)
    ledger.add(
        base,
        OVERRIDE if again else END,
        status,
        ended_at,
        hooked=bool(hints),
        ended_at=ended_at,
        actor=mark and mark.actor,
        error_type=error and error[0],
        error_message=error and error[1],
        context=context,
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
    earlier = [e.last for e in ledger.passes.values() if e.last.span_id != of.span_id]
    return {"root": True, "links": [[e.trace_id, e.span_id] for e in earlier[-1:]]}


def _why(view: RunView, said: set[str | None]) -> blame.Error:
    # Before Airflow 3.2 the hook does not name a timeout, and a hint can be lost.
    if "timed_out" in said or ("task_failure" not in said and blame.timed_out(view, view.run)):
        return blame.RUN_TIMED_OUT
    if "all_tasks_deadlocked" in said:
        return _DEADLOCK
    outcomes = {a.remarked or (a.outcome if a.current else None) for a in view.attempts}
    if "task_failure" in said or outcomes & {"failed", "upstream_failed"}:
        return TASK_FAILURE, "A task failed"
    return "RunFailed", "The run was failed, though no task failed"


def _unfinished(view: RunView, ended_at: datetime) -> dict[str, list[str]]:
    """The tasks that the run's end cut short, with their recipients; else all its tasks."""
    latest = {(a.task_id, a.map_index): a for a in view.attempts}.values()
    cut_short = {
        a.task_id
        for a in latest
        if (a.remarked or a.outcome) is None
        or ((a.remarked or a.outcome) != "success" and a.changed_at > ended_at - HINT_PATIENCE)
    }
    recipients = view.shape(view.run.dag_version).recipients
    return {task: list(recipients.get(task, ())) for task in sorted(cut_short or recipients)}
