"""Who or what ended an attempt or a run, when the task itself did not say."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from ..facts import Action, Attempt, Run, RunView
from ..notes import Note

# An action is logged just before it takes effect. Clocks differ a little between hosts.
_SKEW = timedelta(seconds=1)
_EFFECT = timedelta(seconds=30)

Error = tuple[str, str]
RUN_TIMED_OUT = "RunTimedOut", "The run exceeded its dagrun_timeout"


def _latest(actions: Sequence[Action], kind: str, fits: Callable[[Action], bool]) -> Action | None:
    return next((action for action in actions if action.kind == kind and fits(action)), None)


def _led_to(action: Action, *times: datetime | None) -> bool:
    return any(time and action.at - _SKEW <= time <= action.at + _EFFECT for time in times)


def mark_of(view: RunView, attempt: Attempt, state: str) -> Action | None:
    def fits(mark: Action) -> bool:
        # Failing a whole run skips the tasks that had not started.
        swept = mark.task_ids is None and mark.state == "failed" and state == "skipped"
        return (
            (mark.state == state or swept)
            and mark.concerns(attempt)
            and _led_to(mark, attempt.ended_at, attempt.changed_at)
        )

    return _latest(view.actions(), "mark", fits)


def clear_between(
    view: RunView, attempt: Attempt, first: datetime | None, last: datetime | None
) -> Action | None:
    def fits(clear: Action) -> bool:
        in_time = first is not None and first <= clear.at and (last is None or clear.at <= last)
        return in_time and clear.concerns(attempt)

    return _latest(view.actions(), "clear", fits)


def mark_of_run(view: RunView) -> Action | None:
    run = view.run
    return _latest(
        view.actions(),
        "mark",
        lambda mark: (
            mark.task_ids is None
            and mark.state == run.state
            and _led_to(mark, run.ended_at, run.changed_at)
        ),
    )


def starter_of_run(view: RunView) -> str | None:
    """Who triggered the first pass, or cleared the run for a later one."""
    run = view.run
    if not run.clear_number:
        return run.triggered_by
    clear = _latest(view.actions(), "clear", lambda c: _led_to(c, run.queued_at, run.started_at))
    return clear and clear.actor


def marked_failed(actor: str | None) -> Error:
    return "MarkedFailed", f"Marked failed by {actor or 'hand'}"


def timed_out(view: RunView, run: Run) -> bool:
    if run.state != "failed" or not (run.started_at and run.ended_at):
        return False
    limit = view.shape(run.dag_version).timeout_sec
    return limit is not None and (run.ended_at - run.started_at).total_seconds() >= limit


def silent_failure(view: RunView, attempt: Attempt, hint: Note | None, *, ran: bool) -> Error:
    """The cause as far as Airflow knows it."""
    kill = _latest(
        view.actions(),
        "kill",
        lambda kill: kill.concerns(attempt) and _led_to(kill, attempt.ended_at, attempt.changed_at),
    )
    if kill and kill.error_type and kill.message:
        return kill.error_type, kill.message
    if hint and hint.error_message:
        return "FailedByAirflow", hint.error_message
    if attempt.ended_by_trigger:
        return "FailedByTrigger", "The task's trigger ended it as failed"
    if not ran:
        return "NeverStarted", "The attempt failed before it started"
    return "NoErrorReported", "The task reported no error. It may have been killed (out of memory?)"
