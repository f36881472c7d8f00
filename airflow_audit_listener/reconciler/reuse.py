"""On Airflow 2 with SQLite, a run that is deleted and made again can get all its old ids back."""

from collections.abc import Sequence
from datetime import datetime

from ..model.events import END, Event
from ..model.snapshots import Attempt, Run, RunView


def born_at(run: Run, attempts: Sequence[Attempt]) -> datetime | None:
    """The earliest time that Airflow shows. A clear leaves the earlier tries' times in place."""
    # Not the run's start, for which `dags test` takes the logical date.
    times = [time for a in attempts for time in (a.queued_at, a.started_at, a.ended_at)]
    times += [run.queued_at, *(attempt.changed_at for attempt in attempts)]
    return min(filter(None, times)) if attempts else None


def split(view: RunView, known: Sequence[Event]) -> tuple[Sequence[Event], Sequence[Event]]:
    """The events of earlier runs with these ids, and those of this run."""
    if not (view.run.id_may_be_reused and (born := born_at(view.run, view.attempts))):
        return (), known
    forgotten = {
        (one.task_id, one.map_index, one.try_number)
        for one in view.attempts
        if not (one.current or one.ended_at)
    }
    seen_at = {}  # of each attempt and pass, a time that this run could not be younger than
    for event in known:
        is_its_end = event.phase == END and event.status != "REMOVED"
        is_its_start = not event.is_run and event.attempt_id not in seen_at
        place = (event.task_id, event.map_index, event.try_number)
        if (is_its_end or is_its_start) and place not in forgotten:
            seen_at[event.attempt_id] = event
    passes = {event.pass_id for event in seen_at.values() if event.event_time < born}
    passes -= {event.pass_id for event in seen_at.values() if event.event_time >= born}
    return [e for e in known if e.pass_id in passes], [e for e in known if e.pass_id not in passes]
