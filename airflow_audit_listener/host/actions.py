"""Who marked or cleared what, and why the scheduler gave up, from Airflow's event log."""

import json
from datetime import datetime
from typing import Any

from sqlalchemy import bindparam, or_, select
from sqlalchemy.engine import Connection

from ..facts import Action, RunRef
from .config import VERSION
from .models import event_log as log
from .secrets import redact

_KILLS = {
    "heartbeat timeout": "HeartbeatTimeout",
    "state mismatch": "StateMismatch",
    "stuck in queued tries exceeded": "QueueTimeout",
    "fail task": "FailFast",
}
_CLEARS = {"clear_dag_run", "post_clear_task_instances", "cli_task_clear"}
_MARKS = {"patch_task_instance", "patch_task_group_instances", "patch_dag_run"}
_VIEW_MARKS: set[str] = set()
_UNADDRESSED: set[str] = set()  # list views log no DAG, run or task
if VERSION < (3, 0):
    _REST_MARKS = ("patch_task_instance", "post_set_task_instances_state", "update_dag_run_state")
    _VIEW_MARKS = {"success", "failed", "dagrun_success", "dagrun_failed"}
    _MARKS = _VIEW_MARKS | {f"{via}.{name}" for via in ("api", "ui") for name in _REST_MARKS}
    _CLEARS |= {f"{via}.{name}" for via in ("api", "ui") for name in _CLEARS}
    _CLEARS |= {"clear", "dagrun_clear"}
    _UNADDRESSED = {f"action_set_{state}" for state in ("success", "failed", "skipped", "retry")}

# Airflow 2 also logs "success" and "failed" for every task, and those have a try number.
_BY_HAND = log.c.event.in_(sorted(_MARKS | _CLEARS | _UNADDRESSED)) & log.c.try_number.is_(None)
_TOUCHED = select(log.c.dag_id).where(_BY_HAND, log.c.dttm >= bindparam("since")).distinct()


def dags_touched_by_hand(db: Connection, since: datetime) -> set[str | None]:
    """None stands for any DAG."""
    return set(db.execute(_TOUCHED, {"since": since}).scalars())


def read(db: Connection, ref: RunRef, since: datetime) -> list[Action]:
    query = select(log).where(
        log.c.dttm >= since,
        log.c.dag_id == ref.dag_id,
        or_(log.c.run_id == ref.run_id, log.c.run_id.is_(None)),
        or_(_BY_HAND, log.c.event.in_(sorted(_KILLS))),
    )
    return list(filter(None, map(_action, db.execute(query.order_by(log.c.id.desc())))))


def _action(row: Any) -> Action | None:
    task_ids = frozenset([row.task_id]) if row.task_id else None
    if row.event in _KILLS:
        return Action(
            kind="kill",
            at=row.dttm,
            task_ids=task_ids,
            try_number=row.try_number,
            map_index=row.map_index,
            error_type=_KILLS[row.event],
            message=redact(row.extra or row.event),
        )
    try:
        request = dict(json.loads(row.extra))
    except (TypeError, ValueError):
        request = {}
    if _is_preview(row.event, request):
        return None
    if isinstance(named := request.get("task_ids"), list):
        task_ids = frozenset(str(one[0] if isinstance(one, list) else one) for one in named if one)
    state = request.get("new_state") or request.get("state")
    if row.event in _VIEW_MARKS:
        state = row.event.removeprefix("dagrun_")
    if row.event not in _CLEARS and not state:
        return None
    index = str(request.get("map_index", ""))
    return Action(
        kind="clear" if row.event in _CLEARS else "mark",
        at=row.dttm,
        actor=redact(row.owner, 250) if row.owner else None,
        state=state and str(state),
        task_ids=task_ids,
        map_index=int(index) if index.isdecimal() else None,
    )


def _is_preview(event: str, request: dict[str, Any]) -> bool:
    if event in ("clear", "dagrun_clear", "dagrun_success", "dagrun_failed"):
        return str(request.get("confirmed")).lower() != "true"
    by_default = event.startswith(("api.", "ui.")) and not event.endswith("dag_run_state")
    return bool(request.get("dry_run", by_default))
