"""Reads a run's attempts, wherever this Airflow keeps them."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import bindparam, case, func, null, select
from sqlalchemy.engine import Connection

from ...model.snapshots import Attempt, Run, RunRef, Seat, Stamp
from .. import keys, traces
from ..config import AIRFLOW, option
from .models import ATTEMPT_COLUMNS, bound, history, of_run, optional, reschedule
from .models import task_instance as live

FINISHED = {"success", "failed", "skipped", "upstream_failed", "removed"}
_ACTIVE = {"running", "deferred", "up_for_reschedule", "awaiting_input"}


def _select(table: Any, id_column: str) -> Any:
    if AIRFLOW.has_one_table_of_tries:
        from airflow.models.task_coordinates import public_map_index_expression

        map_index = public_map_index_expression(table)
    else:
        map_index = table.c.map_index
    return select(
        *(table.c[name] for name in ATTEMPT_COLUMNS.split()),
        map_index.label("map_index"),
        (table.c[id_column] if AIRFLOW.has_attempt_ids else null()).label("airflow_id"),
        *optional(table, "working_set region_id region_index context_carrier dag_version_id"),
    )


def _index(table: Any) -> Any:
    return table.c["region_index" if AIRFLOW.has_one_table_of_tries else "map_index"]


def _queries(table: Any, id_column: str) -> tuple[Any, Any]:
    """For a whole run, and for some of its seats."""
    whole = _select(table, id_column).where(of_run(table))
    of_tasks = table.c.task_id.in_(bindparam("tasks", expanding=True))
    return whole, whole.where(of_tasks, _index(table).in_(bindparam("indexes", expanding=True)))


LIVE = _select(live, "id")
# Each heartbeat moves `updated_at`.
MOVED_AT = case((live.c.state == "running", live.c.start_date), else_=live.c.updated_at)
_LIVE = _queries(live, "id")
_HISTORY = None if AIRFLOW.has_one_table_of_tries else _queries(history, "task_instance_id")
_STAMPS = select(
    live.c.task_id, _index(live), live.c.try_number, live.c.state, live.c.pid, MOVED_AT
)
_STAMPS = _STAMPS.where(of_run(live), live.c.updated_at >= bindparam("since"))


def stamps(db: Connection, ref: RunRef, since: datetime) -> set[Stamp]:
    return set(map(tuple, db.execute(_STAMPS, bound(ref) | {"since": since}).all()))


def read(db: Connection, run: Run, seats: Collection[Seat] | None = None) -> list[Attempt]:
    """All, or every try in these seats and perhaps in some others."""
    values, is_partial = bound(run.ref), seats is not None
    if seats is not None:
        values |= {"tasks": list({s[0] for s in seats}), "indexes": list({s[1] for s in seats})}
    rows = db.execute(_LIVE[is_partial], values).all()
    if _HISTORY is None:
        found = [_attempt(row, run, current=bool(row.working_set)) for row in rows]
    else:
        # History second: a try that is archived between the two reads is then still seen.
        earlier = defaultdict(list)
        for row in db.execute(_HISTORY[is_partial], values):
            earlier[row.task_id, row.map_index].append(_attempt(row, run, current=False))
        found = [
            attempt
            for row in rows
            for attempt in _tries(row, earlier.pop((row.task_id, row.map_index), []), run)
        ]
    return sorted(found, key=lambda attempt: attempt.try_number)


def all_passed_at(db: Connection, dag_id: str, run_id: str, task_id: str | None) -> datetime | None:
    """When the last expansion of a task ended, if each has passed or was not needed."""
    query = select(live.c.state, func.max(live.c.end_date)).group_by(live.c.state)
    query = query.filter_by(dag_id=dag_id, run_id=run_id, task_id=task_id)
    if AIRFLOW.has_one_table_of_tries:
        query = query.where(live.c.working_set)
    ends: dict[str, datetime] = {state: at for state, at in db.execute(query)}  # noqa: C416
    return ends.get("success") if ends.keys() <= {"success", "skipped", "removed"} else None


def _tries(row: Any, earlier: list[Attempt], run: Run) -> Iterator[Attempt]:
    """Up to 3.3 one live row serves every try, and keeps its number until it is scheduled."""
    tries = {attempt.try_number: attempt for attempt in earlier}
    latest = _attempt(row, run, current=True)
    if row.try_number not in tries:
        if row.state == "up_for_retry":
            latest.outcome, latest.retrying = "failed", True
        tries[row.try_number] = latest
    elif latest.outcome:
        archived = tries[row.try_number]
        archived.remarked, archived.changed_at = latest.outcome, latest.changed_at
    yield from tries.values()
    for number in range(1, row.try_number):
        if number not in tries:  # it died in the queue, and Airflow kept no record
            yield Attempt(
                task_id=row.task_id,
                map_index=row.map_index,
                try_number=number,
                outcome="failed",
                retrying=True,
                tries_left=True,
                current=False,
                changed_at=latest.queued_at or latest.changed_at,
                operator=latest.operator,
                note_key=keys.of_attempt(None, row.task_id, row.map_index, number),
            )


def _attempt(row: Any, run: Run, *, current: bool) -> Attempt:
    outcome = row.state if row.state in FINISHED else None
    had_process = row.start_date is not None and bool(row.pid or row.next_method)
    if row.state == "up_for_retry" and not current:  # `dags test` sets that after it is archived
        outcome = "failed"
    elif outcome is None and not current and had_process:  # superseded while it waited to resume
        outcome = "removed"
    retrying = outcome == "failed" and not current
    changed_at = max(filter(None, (row.updated_at, row.end_date)), default=run.changed_at)
    allowed = _handover_seconds(outcome, retrying) if outcome and not row.next_method else 0
    has_region = row.region_id and row.region_id.int
    return Attempt(
        task_id=row.task_id,
        map_index=row.map_index,
        try_number=row.try_number,
        airflow_id=row.airflow_id and str(row.airflow_id),
        region=(str(row.region_id), row.region_index) if has_region else None,
        outcome=outcome,
        retrying=retrying,
        tries_left=row.try_number <= (row.max_tries or 0),
        current=current,
        active=row.state in _ACTIVE and row.start_date is not None,
        had_process=had_process,
        ended_by_trigger=bool(outcome and row.next_method),
        queued_at=row.queued_dttm,
        started_at=row.start_date,
        ended_at=row.end_date,
        changed_at=changed_at,
        handover_due=changed_at + timedelta(seconds=allowed) if allowed else None,
        operator=row.custom_operator_name or row.operator,
        hostname=row.hostname or None,
        pool=row.pool,
        queue=row.queue,
        trace=traces.carried(row.context_carrier),
        note_key=keys.of_attempt(row.airflow_id, row.task_id, row.map_index, row.try_number),
        dag_version_id=row.dag_version_id and str(row.dag_version_id),
    )


@functools.cache
def _handover_seconds(outcome: str, retrying: bool) -> float:
    """How long after its state was committed a task's process may still hand over."""
    committed_first = outcome == "success" or (retrying and AIRFLOW.commits_retry_before_hook)
    committed_first |= outcome == "skipped" and AIRFLOW.commits_skip_before_hook
    return float(option("core", "task_success_overtime") or 20) + 5 if committed_first else 0


def first_pokes(db: Connection, ref: RunRef) -> dict[str, datetime]:
    rows = db.execute(_first_pokes(), bound(ref)) if AIRFLOW.poke_resets_start else ()
    return {keys.of_attempt(*place): started_at for started_at, *place in rows}


@functools.cache
def _first_pokes() -> Any:
    place = [live.c.id, live.c.task_id, *optional(live, "map_index"), live.c.try_number]
    first = func.min(reschedule.c.start_date)
    query = select(first, *place).join_from(live, reschedule, reschedule.c.ti_id == live.c.id)
    return query.where(of_run(live)).group_by(live.c.id)
