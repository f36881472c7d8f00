"""Why an attempt or a run ended as it did, and who ended it."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from ..model.snapshots import Action, Attempt, RunView
from .matches import Match

# An action is logged just before it takes effect. Clocks differ a little between hosts.
_SKEW = timedelta(seconds=1)
_EFFECT = timedelta(seconds=30)
BY_HAND = "manually"  # in the message of the hook that a mark fires


class Verdict(NamedTuple):
    error_type: str | None = None
    error_message: str | None = None
    actor: str | None = None
    mark: Action | None = None


TASK_FAILURE = Verdict("TaskFailure", "A task failed")
DEADLOCK = Verdict("Deadlock", "No task was able to run")
_UNEXPLAINED = Verdict("NoErrorReported", "The task reported no error, and its log shows none")
_TIMED_OUT = Verdict("RunTimedOut", "The run exceeded its dagrun_timeout")


def _latest(actions: Sequence[Action], fits: Callable[[Action], bool]) -> Action | None:
    return next(filter(fits, reversed(actions)), None)


def led_to(action: Action, *times: datetime | None) -> bool:
    return any(time and action.at - _SKEW <= time <= action.at + _EFFECT for time in times)


def mark_of(view: RunView, attempt: Attempt, state: str) -> Action | None:
    def fits(mark: Action) -> bool:
        # Failing a whole run skips the tasks that had not started.
        swept = mark.task_id is None and mark.state == "failed" and state == "skipped"
        in_time = led_to(mark, attempt.ended_at, attempt.changed_at)
        return (mark.state == state or swept) and in_time and mark.at <= attempt.changed_at

    return _latest(view.actions().on(attempt, "mark"), fits)


def unlogged_mark(match: Match, state: str) -> Action | None:
    """Airflow logs no request that marks tasks in bulk. Only a mark fires such a hook."""
    attempt, hints = match.attempt, (note for note in match.notes if note.kind == "hint")
    said = (hint.error_message or "" for hint in hints if hint.state == state)
    if not any(state != "failed" or BY_HAND in text for text in said):
        return None
    place: dict[str, Any] = {"task_id": attempt.task_id, "map_index": attempt.map_index}
    return Action(kind="mark", at=attempt.changed_at, state=state, **place)


def clear_between(
    view: RunView, attempt: Attempt, first: datetime | None, last: datetime | None
) -> Action | None:
    def fits(clear: Action) -> bool:
        return first is not None and first <= clear.at and (last is None or clear.at <= last)

    return _latest(view.actions().on(attempt, "clear"), fits) if first else None


def by_hand(mark: Action | None, state: str) -> Verdict:
    actor = mark.actor if mark else None
    if state == "failed":
        return Verdict("MarkedFailed", f"Marked failed by {actor or 'hand'}", actor, mark)
    return Verdict(actor=actor, mark=mark)


def of_change(match: Match, mark: Action | None, state: str) -> Verdict:
    """The state of an attempt that had ended has changed."""
    if mark or state != "failed":
        return by_hand(mark, state)
    said = next((note.error_message for note in reversed(match.notes) if note.kind == "hint"), None)
    return Verdict("FailedByAirflow", said or "Its state was changed to failed after it had ended")


def of_attempt(view: RunView, match: Match, started_at: datetime | None) -> Verdict:
    attempt, own = match.attempt, match.note("end") and match.account
    assert attempt.outcome
    failed = attempt.outcome == "failed"
    agrees_with_airflow = own and failed == bool(own.error_type or own.error_message)
    if own and agrees_with_airflow:
        return Verdict(own.error_type or "TaskFailed", own.error_message) if failed else Verdict()
    if mark := mark_of(view, attempt, attempt.outcome) or unlogged_mark(match, attempt.outcome):
        return by_hand(mark, attempt.outcome)
    if not failed:
        return _TIMED_OUT if match.ran and was_cut_short(view, attempt) else Verdict()
    since = started_at or attempt.queued_at
    if attempt.retrying and (clear := clear_between(view, attempt, since, match.ended_at)):
        return Verdict("Cleared", f"Cleared by {clear.actor} before it ended", clear.actor)
    return _silent_failure(view, match)


def needs_log(view: RunView, match: Match, started_at: datetime | None) -> bool:
    """Whether this is a failure of which only the task's log may know the cause."""
    attempt = match.attempt
    its_process_failed = attempt.outcome == "failed" and match.ran and not attempt.ended_by_trigger
    if not its_process_failed or match.note("log"):
        return False
    if match.hides_its_cause:
        return True
    kill = _kill_of(view, attempt)
    by_nobody = of_attempt(view, match, started_at) == _silent_failure(view, match)
    return by_nobody and (kill is None or kill.may_be_echo)


def _kill_of(view: RunView, attempt: Attempt) -> Action | None:
    kills = view.actions().on(attempt, "kill")  # the first is the cause, and a later one its echo
    return next((one for one in kills if led_to(one, attempt.ended_at, attempt.changed_at)), None)


def will_retry(view: RunView, match: Match) -> bool | None:
    attempt = match.attempt
    if attempt.outcome != "failed":
        return None
    if attempt.retrying and not attempt.tries_left:
        return not clear_between(view, attempt, match.ended_at, None)  # then it had been final
    return attempt.retrying


def _silent_failure(view: RunView, match: Match) -> Verdict:
    """The cause as far as Airflow knows it."""
    attempt, hint, logged = match.attempt, match.note("hint"), match.note("log")
    if logged and logged.error_type:
        return Verdict(logged.error_type, logged.error_message)
    if kill := _kill_of(view, attempt):
        return Verdict(kill.error_type, kill.message) if kill.error_type else _UNEXPLAINED
    if hint and hint.error_message:
        return Verdict("FailedByAirflow", hint.error_message)
    if attempt.ended_by_trigger:
        return Verdict("FailedByTrigger", "The task's trigger ended it as failed")
    if match.note("end"):
        return Verdict("TaskFailed", "The operator failed without an exception")
    if not match.ran:
        return Verdict("NeverStarted", "The attempt failed before it started")
    return _UNEXPLAINED


def was_cut_short(view: RunView, attempt: Attempt) -> bool:
    """A run that times out has its unfinished tasks skipped."""
    with_the_run = view.run.ended_at is not None and attempt.changed_at >= view.run.ended_at
    return attempt.outcome == "skipped" and with_the_run and _timed_out(view)


def _timed_out(view: RunView) -> bool:
    run = view.run
    if run.state != "failed" or not (run.started_at and run.ended_at):
        return False
    limit = view.dag(run.dag_version_id).timeout_sec
    return limit is not None and (run.ended_at - run.started_at).total_seconds() >= limit


def starter_of_run(view: RunView, *, is_first_pass: bool) -> str | None:
    """Who triggered the first pass, or cleared or queued the run for a later one."""
    run = view.run
    if is_first_pass and not run.clear_number:
        return run.triggered_by
    queued = [mark for mark in view.actions().on(None, "mark") if mark.state == "queued"]
    # Marking a task successful clears those that it had blocked.
    of_tasks = (mark for mark in view.actions().anywhere("mark") if mark.task_id)
    queued += [mark for mark in of_tasks if run.queued_at and mark.at <= run.queued_at]
    restarts = sorted(view.actions().anywhere("clear") + queued, key=lambda action: action.at)
    restart = _latest(restarts, lambda one: led_to(one, run.queued_at, run.started_at))
    return restart.actor if restart else None


def is_by_hand(view: RunView, at: datetime) -> bool:
    """Whether someone had triggered or cleared the run. Backfills and operators clear too."""
    run = view.run
    clears = (clear for clear in view.actions().anywhere("clear") if clear.at <= at)
    if any(clear.names_the_run or run.clear_number for clear in clears):
        return True
    if run.clear_number and run.run_type != "backfill" and run.triggered_in != "operator":
        return True  # Airflow does not log every clear
    return view.is_triggered_by_hand()


def mark_of_run(view: RunView) -> Action | None:
    run = view.run

    def fits(mark: Action) -> bool:
        in_time = led_to(mark, run.ended_at, run.changed_at) and mark.at <= run.changed_at
        return mark.state == run.state and in_time

    return _latest(view.actions().on(None, "mark"), fits)


def of_run(view: RunView) -> Verdict:
    run = view.run
    if (mark := mark_of_run(view)) or run.state != "failed":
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
