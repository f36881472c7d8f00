"""Why an attempt or a run ended as it did, and who ended it."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple

from ..facts import Action, Attempt, RunView
from .cases import Case

# An action is logged just before it takes effect. Clocks differ a little between hosts.
_SKEW = timedelta(seconds=1)
_EFFECT = timedelta(seconds=30)


class Verdict(NamedTuple):
    error_type: str | None = None
    error_message: str | None = None
    actor: str | None = None


TASK_FAILURE = Verdict("TaskFailure", "A task failed")
DEADLOCK = Verdict("Deadlock", "No task was able to run")
_TIMED_OUT = Verdict("RunTimedOut", "The run exceeded its dagrun_timeout")


def _latest(view: RunView, kind: str, fits: Callable[[Action], bool]) -> Action | None:
    return next((one for one in view.actions() if one.kind == kind and fits(one)), None)


def _led_to(action: Action, *times: datetime | None) -> bool:
    return any(time and action.at - _SKEW <= time <= action.at + _EFFECT for time in times)


def mark_of(view: RunView, attempt: Attempt, state: str) -> Action | None:
    def fits(mark: Action) -> bool:
        # Failing a whole run skips the tasks that had not started.
        swept = mark.task_ids is None and mark.state == "failed" and state == "skipped"
        in_time = _led_to(mark, attempt.ended_at, attempt.changed_at)
        return (mark.state == state or swept) and in_time and mark.concerns(attempt)

    return _latest(view, "mark", fits)


def clear_between(
    view: RunView, attempt: Attempt, first: datetime | None, last: datetime | None
) -> Action | None:
    def fits(clear: Action) -> bool:
        in_time = first is not None and first <= clear.at and (last is None or clear.at <= last)
        return in_time and clear.concerns(attempt)

    return _latest(view, "clear", fits) if first else None


def by_hand(mark: Action | None, state: str) -> Verdict:
    actor = mark.actor if mark else None
    if state == "failed":
        return Verdict("MarkedFailed", f"Marked failed by {actor or 'hand'}", actor)
    return Verdict(actor=actor)


def of_change(case: Case, mark: Action | None, state: str) -> Verdict:
    """The state of an attempt that had ended has changed."""
    if mark or state != "failed":
        return by_hand(mark, state)
    said = next((note.error_message for note in reversed(case.notes) if note.kind == "hint"), None)
    return Verdict("FailedByAirflow", said or "Its state was changed to failed after it had ended")


def of_attempt(view: RunView, case: Case, started_at: datetime | None) -> Verdict:
    attempt, own = case.attempt, case.note("end")
    assert attempt.outcome
    failed = attempt.outcome == "failed"
    # The task's own account stands, unless Airflow's state contradicts it.
    if own and failed == bool(own.error_type or own.error_message):
        return Verdict(own.error_type or "TaskFailed", own.error_message) if failed else Verdict()
    if mark := mark_of(view, attempt, attempt.outcome):
        return by_hand(mark, attempt.outcome)
    if not failed:
        return _TIMED_OUT if case.ran and was_cut_short(view, attempt) else Verdict()
    since = started_at or attempt.queued_at
    if attempt.retrying and (clear := clear_between(view, attempt, since, case.ended_at)):
        return Verdict("Cleared", f"Cleared by {clear.actor} before it ended", clear.actor)
    return _silent_failure(view, case)


def will_retry(view: RunView, case: Case) -> bool | None:
    attempt = case.attempt
    if attempt.outcome != "failed":
        return None
    if attempt.retrying and not attempt.tries_left:
        return not clear_between(view, attempt, case.ended_at, None)  # then it had been final
    return attempt.retrying


def _silent_failure(view: RunView, case: Case) -> Verdict:
    """The cause as far as Airflow knows it."""
    attempt, hint = case.attempt, case.note("hint")
    times = (attempt.ended_at, attempt.changed_at)
    for kill in reversed(view.actions()):  # the first is the cause, and a later one its echo
        if kill.kind == "kill" and kill.concerns(attempt) and _led_to(kill, *times):
            return Verdict(kill.error_type, kill.message)
    if hint and hint.error_message:
        return Verdict("FailedByAirflow", hint.error_message)
    if attempt.ended_by_trigger:
        return Verdict("FailedByTrigger", "The task's trigger ended it as failed")
    if case.note("end"):
        return Verdict("TaskFailed", "The operator failed without an exception")
    if not case.ran:
        return Verdict("NeverStarted", "The attempt failed before it started")
    return Verdict(
        "NoErrorReported", "The task reported no error. Was it killed, or out of memory?"
    )


def was_cut_short(view: RunView, attempt: Attempt) -> bool:
    """A run that times out has its unfinished tasks skipped."""
    with_the_run = view.run.ended_at is not None and attempt.changed_at >= view.run.ended_at
    return attempt.outcome == "skipped" and with_the_run and _timed_out(view)


def _timed_out(view: RunView) -> bool:
    run = view.run
    if run.state != "failed" or not (run.started_at and run.ended_at):
        return False
    limit = view.shape(run.dag_version).timeout_sec
    return limit is not None and (run.ended_at - run.started_at).total_seconds() >= limit


def starter_of_run(view: RunView) -> str | None:
    """Who triggered the first pass, or cleared the run for a later one."""
    run = view.run
    if not run.clear_number:
        return run.triggered_by
    clear = _latest(view, "clear", lambda clear: _led_to(clear, run.queued_at, run.started_at))
    return clear.actor if clear else None


def of_run(view: RunView, *, had_ended: bool) -> Verdict:
    run = view.run

    def fits(mark: Action) -> bool:
        in_time = _led_to(mark, run.ended_at, run.changed_at)
        return mark.task_ids is None and mark.state == run.state and in_time

    if (mark := _latest(view, "mark", fits)) or had_ended or run.state != "failed":
        return by_hand(mark, run.state)
    # Before Airflow 3.2 the hook does not name a timeout, and a hint can be lost.
    said = {hint.error_message for hint in view.notes.get(run.note_key, ())}
    if "timed_out" in said or ("task_failure" not in said and _timed_out(view)):
        return _TIMED_OUT
    if "all_tasks_deadlocked" in said:
        return DEADLOCK
    states = {attempt.state_now for attempt in view.attempts}
    if "task_failure" in said or states & {"failed", "upstream_failed"}:
        return TASK_FAILURE
    return Verdict("RunFailed", "The run was failed, though no task failed")
