"""Events about the run itself. A pass lasts from its start to its end, or to a clear."""

from dataclasses import replace
from datetime import datetime

from ..model import ids
from ..model.events import END, MAX_LINKS, OVERRIDE, START, Event, seconds_between
from ..model.snapshots import Action, RunView
from ..model.stored import Context, Details
from . import blame, marks, provenance
from .draft import HINT_PATIENCE, Draft

_SCHEDULERS_OWN = (blame.Verdict(), blame.TASK_FAILURE, blame.DEADLOCK)


def begin(view: RunView, draft: Draft) -> None:
    run, deployment = view.run, draft.look.settings.deployment
    started_at = None if run.state == "queued" else run.started_at
    identity = (run.clear_number, started_at)
    # Looked up, since its id may have been made under another `deployment`.
    known = {(e.first.clear_number, e.first.started_at): key for key, e in draft.passes.items()}
    pass_id = known.get(identity) or ids.digest(deployment, draft.run_key, *identity, *draft.reuse)
    close_others(draft, "CLEARED", run.queued_at, keep=pass_id)
    draft.pass_id = pass_id
    if started_at and pass_id not in draft.passes and not draft.was_pruned(started_at):
        hooked, actor = bool(view.notes), blame.starter_of_run(view, is_first_pass=not known)
        own = {"actor": actor, "details": _origin(view)}
        draft.add(_blank(view, draft), START, "RUNNING", started_at, hooked=hooked, **own)


def close_others(draft: Draft, status: str, at: datetime | None, keep: str | None = None) -> None:
    """Airflow fires no end hook for a run that is cleared or deleted while it is going."""
    for pass_id, entry in list(draft.passes.items()):
        if entry.is_open and pass_id != keep:
            end = at if at and at > entry.first.event_time else draft.look.now
            draft.pass_id = pass_id
            context = _root(entry.first, draft)
            draft.add(entry.first, END, status, end, hooked=False, ended_at=end, context=context)


def end(view: RunView, draft: Draft) -> bool:
    """Record the end of a finished run, and each mark since. False if that has to wait."""
    run, look = view.run, draft.look
    entry = draft.passes.get(draft.pass_id)
    ended_at = run.ended_at or run.changed_at
    if draft.lacks_end(entry, run.started_at or ended_at):
        as_it_ended = marks.run_before(view, ended_at)
        hint_may_come = look.now < ended_at + HINT_PATIENCE and not look.backfill
        if hint_may_come and as_it_ended.run.note_key not in view.notes:
            return False
        _add(as_it_ended, draft, END, ended_at, blame.of_run(as_it_ended))
        entry = draft.passes[draft.pass_id]
    if entry:
        for logged in marks.not_yet_in(entry, marks.on_run(view, ended_at)):
            _override(view, draft, str(logged.state), logged.at, logged)
    if entry and entry.shows(run.state):
        return True
    mark = blame.mark_of_run(view)
    if draft.can_tell_change(entry, mark):
        _override(view, draft, run.state, run.changed_at, mark)
    return True


def _override(view: RunView, draft: Draft, state: str, at: datetime, mark: Action | None) -> None:
    marked = replace(view, run=replace(view.run, state=state))
    _add(marked, draft, OVERRIDE, at, blame.by_hand(mark, state))


def _add(view: RunView, draft: Draft, phase: str, at: datetime, verdict: blame.Verdict) -> None:
    run, base = view.run, _blank(view, draft)
    ended_at = run.ended_at or run.changed_at
    context = _root(base, draft) | {"sampled": run.trace.sampled}
    caused_by = [(producer.trace_id, producer.span_id) for producer in view.producers()]
    context["links"] = [*context["links"], *caused_by][:MAX_LINKS]
    if run.trace.sampled is not None and verdict in _SCHEDULERS_OWN:
        context["root"] = False  # Airflow's own tracing sends it, but not for a timeout or a mark
    if verdict.error_type and verdict != blame.TASK_FAILURE:
        context |= _unfinished(view, ended_at) | {"by_hand": blame.is_by_hand(view, at)}
    draft.add(
        base,
        phase,
        run.state.upper(),
        at,
        hooked=run.note_key in view.notes,
        ended_at=ended_at,
        context=context,
        details=_origin(view),
        **verdict._asdict(),
    )


def _origin(view: RunView) -> Details | None:
    attempt_ids = [producer.attempt_id for producer in view.producers()]
    return (Details(caused_by=attempt_ids) if attempt_ids else Details()) | view.conf() or None


def _blank(view: RunView, draft: Draft) -> Event:
    run = view.run
    entry = draft.passes.get(draft.pass_id)
    root = entry.first if entry else run.trace
    return draft.blank(
        run,
        draft.pass_id,
        started_at=run.started_at,
        queued_sec=seconds_between(run.queued_at, run.started_at),
        next_due_at=view.next_due_at(),
        trace_id=root.trace_id,
        span_id=root.span_id,
        **provenance.of_run(view),
    )


def _root(of: Event, draft: Draft) -> Context:
    earlier = [entry.last for entry in draft.passes.values() if entry.last.span_id != of.span_id]
    return {"root": True, "links": [(root.trace_id, root.span_id) for root in earlier[-1:]]}


def _unfinished(view: RunView, ended_at: datetime) -> Context:
    """The tasks that the run's end cut short, else all its tasks, and who may hear of them."""
    latest = {(attempt.task_id, attempt.map_index): attempt for attempt in view.attempts}
    cut_short = {
        attempt.task_id
        for attempt in latest.values()
        if attempt.state_now is None
        or (attempt.state_now != "success" and attempt.changed_at > ended_at - HINT_PATIENCE)
    }
    dag = view.dag(view.run.dag_version_id)
    tasks = sorted(cut_short or dag.owners)
    return {
        "unfinished": {task: list(dag.recipients.get(task, ())) for task in tasks},
        "owners": {task: dag.owners.get(task, "") for task in tasks},
        "tags": dag.tags,
    }
