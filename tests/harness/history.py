"""Made-up events, for tests of what reads the journal."""

import re
from collections import defaultdict
from datetime import UTC, datetime, timedelta

from airflow_audit_listener.causes.names import cause_of, example_of
from airflow_audit_listener.model import ids
from airflow_audit_listener.model.events import Event
from airflow_audit_listener.model.snapshots import RunRef

T0 = datetime(2026, 3, 1, tzinfo=UTC)


def at(seconds=0, *, day=0):
    return T0 + timedelta(days=day, seconds=seconds)


def number_of(run_id):
    """Airflow's id of the run: 7 for "n7", and otherwise 1."""
    return int(run_id[1:]) if re.fullmatch(r"n\d+", run_id) else 1


def rows(dag_id, run_id, task_id, start, seconds=None, status="SUCCESS", error=None, **fields):
    """START and, unless `seconds` is None, END of an attempt; of the run if `task_id` is None."""
    if task_id:
        fields = {"try_number": 1, "map_index": -1, "pool": "default", "queue": "default"} | fields
    key = ids.digest(number_of(run_id), dag_id, run_id)
    attempt_id = ids.digest(key, task_id, fields.get("map_index"), fields.get("try_number"), start)
    shared = {
        "attempt_id": attempt_id,
        "deployment": "airflow",
        "dag_id": dag_id,
        "run_id": run_id,
        "task_id": task_id,
        "run_key": key,
        "pass_id": key,
        "trace_id": key,
        "span_id": attempt_id[:16],
        "source": "listener",
        "started_at": start,
    } | fields
    first = {"audit_id": ids.digest(attempt_id, "START"), "phase": "START", "status": "RUNNING"}
    made = [Event(**shared | first | {"will_retry": None}, event_time=start)]
    if seconds is not None:
        end = start + timedelta(seconds=seconds)
        if error:
            cause = cause_of(*error, None)
            shared = {"will_retry": False if task_id else None} | shared
            shared |= {"error_type": error[0], "error_message": error[1], "cause": cause}
            named = {"cause": cause, "example": example_of(*error)}
            shared, status = shared | named | {"details": named}, "FAILED"
        last = {"audit_id": ids.digest(attempt_id, "END"), "phase": "END", "status": status}
        made.append(Event(**shared, **last, event_time=end, ended_at=end, duration_sec=seconds))
    return made


def append(events, is_open=None):
    from airflow_audit_listener import journal
    from airflow_audit_listener.journal import lease

    by_run = defaultdict(list)
    for event in events:
        by_run[RunRef(number_of(event.run_id), event.dag_id, event.run_id)].append(event)
    with lease.writing(None) as db:
        for ref, own in by_run.items():
            goes_on = 2 * sum(event.phase == "START" for event in own) > len(own)
            journal.append(db, ref, own, is_open=goes_on if is_open is None else is_open)
        return journal.read(db)


def append_changes(*changes):
    from airflow_audit_listener import journal
    from airflow_audit_listener.journal import lease

    with lease.writing(None) as db:
        journal.append_new(db, [change.event("airflow") for change in changes])


def loads(task_id, sizes, run_id="r", **fields):
    """The END of a success for each size, by seconds since T0. They all share one run."""
    for seconds, size in sizes.items():
        own = {"logical_date": at(seconds), "rows_written": size, "run_type": "scheduled"}
        yield rows("d", run_id, task_id, at(seconds), 1, **own | fields)[1]


def append_loads(task_id, sizes, **fields):
    from airflow_audit_listener import journal
    from airflow_audit_listener.journal import lease

    with lease.writing(None) as db:
        events = list(loads(task_id, sizes, **fields))
        journal.append(db, RunRef(1, "d", "r"), events, is_open=False)


def attempts(count, run_id="r", **fields):
    return [e for n in range(count) for e in rows("d", run_id, "t", at(), 1, map_index=n, **fields)]


def run_of(dag_id, number, start, outcomes, tags=(), by_hand=False, **fields):
    """A finished run. Each task, which is its own owner, passes or fails with the given message."""
    run_id, events = f"n{number}", []
    for task, message in outcomes.items():
        context = {"owners": {task: task}, "tags": tags, "by_hand": by_hand} if message else {}
        error = ("Error", message) if message else None
        events += rows(dag_id, run_id, task, start, 0, error=error, context=context, **fields)[1:]
    error = ("TaskFailure", "A task failed") if any(outcomes.values()) else None
    return events + rows(dag_id, run_id, None, start, 0, error=error, **fields)[1:]
