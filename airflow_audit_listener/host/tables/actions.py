"""Who marked or cleared what, and why the scheduler gave up, from Airflow's event log."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import bindparam, or_, select
from sqlalchemy.engine import Connection

from ...model.snapshots import Action, Actions, Attempt, Run
from ..config import AIRFLOW
from ..secrets import redact
from . import dags, runs
from .models import bound
from .models import event_log as log

_KILLS = {
    "heartbeat timeout": "HeartbeatTimeout",
    "state mismatch": "StateMismatch",
    "stuck in queued tries exceeded": "QueueTimeout",
    "fail task": "FailFast",
}
_ECHOES = {"state mismatch"}
_PROCESS_WAS_GONE = re.compile(r"finished with state success, but .* is running")
_BULK_CLEARS = {"clear_dag_runs", "clear_dag_run_partitions"}
_CLI_CLEARS = {"cli_task_clear", "cli_dag_clear"}
_CLEARS = {"clear_dag_run", "post_clear_task_instances", *_CLI_CLEARS, *_BULK_CLEARS}
_RUN_MARKS = {"patch_dag_run", "bulk_dag_runs"}
_TASK_MARKS = {"patch_task_instance", "patch_task_group_instances"}
_DRY_BY_DEFAULT = _CLEARS - _CLI_CLEARS
_VIEW_MARKS: set[str] = set()
_UNADDRESSED: set[str] = set()  # list views log no DAG, run or task
if not AIRFLOW.has_api_server:

    def _rest(*names: str) -> set[str]:
        return {f"{via}.{name}" for via in ("api", "ui") for name in names}

    _ECHOES.add("heartbeat timeout")
    _VIEW_MARKS = {"success", "failed", "dagrun_success", "dagrun_failed"}
    _REST_MARKS = _rest("patch_task_instance", "post_set_task_instances_state")
    _REST_CLEARS = _rest("clear_dag_run", "post_clear_task_instances")
    _RUN_MARKS = {"dagrun_success", "dagrun_failed", *_rest("update_dag_run_state")}
    _TASK_MARKS = {"success", "failed", *_REST_MARKS}
    _CLEARS = {"cli_task_clear", "clear", "dagrun_clear", *_REST_CLEARS}
    _DRY_BY_DEFAULT = _REST_MARKS | _REST_CLEARS
    _UNADDRESSED = {f"action_set_{state}" for state in ("success", "failed", "skipped", "retry")}

_FAILED_BY_DEFAULT = {name for name in _CLEARS if name.endswith("post_clear_task_instances")}
_ANY_DAG = "~"
_CLEAR_EFFECT = timedelta(seconds=30)
# Airflow 2 also logs "success" and "failed" for every task, and those have a try number.
_BY_HAND = log.c.event.in_(sorted(_RUN_MARKS | _TASK_MARKS | _CLEARS | _UNADDRESSED))
_BY_HAND &= log.c.try_number.is_(None)
_TOUCHED = select(log.c.dag_id).where(_BY_HAND, log.c.dttm >= bindparam("since")).distinct()
_SPANS_RUNS = or_(
    log.c.run_id.is_(None),
    *(
        log.c.extra.like(f'%{way}": {yes}%')
        for way in ("past", "future")
        for yes in ("true", '"true')
    ),
)
_OF_RUN = select(log).where(
    log.c.dttm >= bindparam("since"),
    log.c.dag_id.in_([bindparam("dag"), _ANY_DAG]),
    or_(_BY_HAND, log.c.event.in_(sorted(_KILLS))),
    or_(log.c.run_id == bindparam("run"), _BY_HAND & _SPANS_RUNS),
)

Body = dict[str, Any]
Target = tuple[str | None, int | None]  # a task and a map index; None for all


def dags_touched_by_hand(db: Connection, since: datetime) -> set[str | None]:
    """None stands for any DAG."""
    named = db.execute(_TOUCHED, {"since": since}).scalars()
    return {None if dag_id == _ANY_DAG else dag_id for dag_id in named}


def read(db: Connection, run: Run, attempts: Sequence[Attempt], since: datetime) -> Actions:
    found: list[Action] = []
    for row in db.execute(_OF_RUN, bound(run.ref) | {"since": since}).all():
        try:
            found += [_kill(row)] if row.event in _KILLS else _by_hand(db, row, run, attempts)
        except (ValueError, TypeError, AttributeError, LookupError):
            continue  # a request is logged before it is checked, so it can be anything
    return Actions(found)


def actor_of(row: Any) -> str | None:
    return redact(row.owner, 250) if row.owner else None


def _kill(row: Any) -> Action:
    message = redact(row.extra or row.event)
    return Action(
        kind="kill",
        at=row.dttm,
        task_id=row.task_id,
        try_number=row.try_number,
        map_index=row.map_index,
        error_type=None if _PROCESS_WAS_GONE.search(message) else _KILLS[row.event],
        message=message,
        may_be_echo=row.event in _ECHOES,
    )


def _by_hand(db: Connection, row: Any, run: Run, attempts: Sequence[Attempt]) -> Iterator[Action]:
    logged = {"dag_id": row.dag_id, "dag_run_id": row.run_id, "task_id": row.task_id}
    request = {k: v for k, v in logged.items() if v} | json.loads(row.extra or "{}")
    if _changes_nothing(row.event, request):
        return
    for one in _for_run(request, run.ref.run_id):
        if one["dag_id"] != run.ref.dag_id or not _may_reach(db, one, row.dttm, run):
            continue
        state = one.get("new_state") or one.get("state")
        if row.event in _VIEW_MARKS:
            state = row.event.removeprefix("dagrun_")
        if row.event not in _CLEARS and not state:
            continue
        named = _targets(one, run, attempts)
        whole_run: list[Target] = [] if row.event in _TASK_MARKS else [(None, None)]
        for task_id, map_index in whole_run if named is None else named:
            yield Action(
                kind="clear" if row.event in _CLEARS else "mark",
                at=row.dttm,
                actor=actor_of(row),
                via=row.event,
                note=redact(one["note"]) if one.get("note") else None,
                only_failed=_is_set(one, "only_failed", default=row.event in _FAILED_BY_DEFAULT),
                state=state and state.lower(),
                task_id=task_id,
                map_index=map_index,
                names_the_run=bool(one.get("dag_run_id")),
            )


def _is_set(request: Body, *names: str, default: bool = False) -> bool:
    return any(str(request.get(name, default)).lower() == "true" for name in names)


def _changes_nothing(event: str, request: Body) -> bool:
    if event in ("clear", "dagrun_clear", "dagrun_success", "dagrun_failed"):
        return not _is_set(request, "confirmed")
    if event == "clear_dag_run_partitions" and not _is_set(request, "clear_task_instances"):
        return True
    return _is_set(request, "dry_run", default=event in _DRY_BY_DEFAULT)


def _for_run(request: Body, run_id: str) -> list[Body]:
    """The plain requests that a bulk one holds for this run id."""
    if "actions" in request:
        updates = (one for one in request["actions"] if one["action"] == "update")
        entities = [entity for update in updates for entity in update["entities"]]
    else:
        entities = request.get("dag_runs") or [{}]
    own = (one for one in entities if one.get("dag_run_id", run_id) == run_id)
    return [request | {name: value for name, value in one.items() if value} for one in own]


def _may_reach(db: Connection, request: Body, at: datetime, run: Run) -> bool:
    named = request.get("dag_run_id")
    by_partition = any(request.get(f"partition_{n}") for n in ("key", "date_start", "date_end"))
    if named is None and by_partition:
        # Such a clear can erase the fields that it selected by. It queues again what it selects.
        return bool(run.clear_number and run.queued_at and at <= run.queued_at < at + _CLEAR_EFFECT)
    if named in (None, run.ref.run_id):
        return True
    past, future = (_is_set(request, way, f"include_{way}") for way in ("past", "future"))
    origin = (past or future) and runs.logical_date(db, run.ref.dag_id, named)
    return bool(origin and run.logical_date and (past if run.logical_date < origin else future))


def _targets(request: Body, run: Run, attempts: Sequence[Attempt]) -> set[Target] | None:
    """None if the request names no tasks."""
    targets: set[Target]
    if group := request.get("group_id") or request.get("task_group_id"):
        members = dags.read(run.ref.dag_id, run.dag_version_id).groups.get(group, ())
        targets = {(task_id, None) for task_id in members}
    elif listed := request.get("task_ids"):
        targets = {(one, None) if isinstance(one, str) else (one[0], int(one[1])) for one in listed}
    elif listed := set(request.get("task_instance_ids") or ()):
        whole = set(request.get("whole_expansion_ids") or ())
        named = (one for one in attempts if one.airflow_id in listed)
        targets = {(a.task_id, None if a.airflow_id in whole else a.map_index) for a in named}
    elif task_id := request.get("task_id"):
        index = str(request.get("map_index", ""))
        targets = {(task_id, int(index) if index.isdecimal() else None)}
    else:
        return None
    ways = [way for way in ("upstream", "downstream") if _is_set(request, way, f"include_{way}")]
    tasks = {task_id for task_id, _ in targets if task_id}
    for way in ways:
        upstream = dags.read(run.ref.dag_id, run.dag_version_id).upstream
        swept = _reachable(tasks, upstream if way == "upstream" else _reversed(upstream))
        targets |= {(task_id, None) for task_id in swept}
    return targets


def _reversed(edges: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    back = defaultdict(list)
    for task_id, others in edges.items():
        for other in others:
            back[other].append(task_id)
    return back


def _reachable(tasks: set[str], edges: Mapping[str, Sequence[str]]) -> set[str]:
    found: set[str] = set()
    frontier = tasks
    while frontier := {other for one in frontier for other in edges.get(one, ())} - found:
        found |= frontier
    return found - tasks
