"""What Airflow's tables say of who or what started a run."""

import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy import or_, select
from sqlalchemy.engine import Connection

from ...model.events import Event
from ...model.snapshots import Action, Run
from ...plumbing.batching import batches
from ..config import AIRFLOW
from . import actions, dags
from .models import asset_event, consumed_event, dag_run, event_log, xcom

_AT_ONCE = 1000
_BY_HAND = ("trigger", "cli_dag_trigger")
_REQUESTS = (
    *_BY_HAND,
    "trigger_dag_run",
    "materialize_asset",
    "api.post_dag_run",
    "ui.post_dag_run",
)
_TO_TRIGGER = timedelta(seconds=30)  # from when the command or request is logged


class Source(NamedTuple):
    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    at: datetime


def is_by_hand(db: Connection, run: Run) -> bool:
    """In the UI or the CLI. Where that is in doubt, a notice too many beats one too few."""
    if AIRFLOW.says_what_triggered:
        may_be_ui = run.triggered_in == "rest_api" and not AIRFLOW.tells_ui_from_api
        return run.triggered_in in ("ui", "cli") or may_be_ui
    request = run.run_type == "manual" and _request(db, run, run.queued_at)
    return bool(request and request.event in _BY_HAND)


def trigger(db: Connection, run: Run, made_at: datetime) -> Action | None:
    """If someone made the run, and no timetable, asset, backfill or operator."""
    says_so = run.triggered_in in ("ui", "rest_api", "cli", "test")
    if not (says_so or (run.run_type == "manual" and not AIRFLOW.says_what_triggered)):
        return None
    request = _request(db, run, made_at)
    actor = run.triggered_by or (request and actions.actor_of(request))
    found = Action(kind="trigger", at=made_at, actor=actor, via=request and request.event)
    return found if says_so or request else None


def _request(db: Connection, run: Run, made_at: datetime | None) -> Any:
    """The log often has no run id, so each request can account for one run, the next to be made."""
    if not made_at:
        return None
    period, ref, log = (made_at - _TO_TRIGGER, made_at), run.ref, event_log.c
    logged = select(event_log).filter_by(dag_id=ref.dag_id).order_by(log.dttm.desc())
    logged = logged.where(log.event.in_(_REQUESTS), log.dttm.between(*period))
    rows = db.execute(logged.where(or_(log.run_id.is_(None), log.run_id == ref.run_id))).all()
    if named := [row for row in rows if row.run_id]:
        return named[0]
    others = select(dag_run.c.queued_at).filter_by(dag_id=ref.dag_id, run_type="manual")
    others = others.where(dag_run.c.id != ref.id, dag_run.c.queued_at.between(*period))
    made = db.execute(others).scalars().all() if rows else ()
    spare = (row for n, row in enumerate(rows) if n >= sum(at >= row.dttm for at in made))
    return next(spare, None)


def asset_sources(db: Connection, run: Run, limit: int) -> list[Source]:
    """The tasks whose asset events the run consumed, the latest first."""
    place = (asset_event.c[f"source_{name}"] for name in Source._fields[:4])
    query = select(*place, asset_event.c.timestamp).where(
        consumed_event.c.dag_run_id == run.ref.id,
        consumed_event.c.event_id == asset_event.c.id,
        asset_event.c.source_task_id.is_not(None),
    )
    rows = db.execute(query.order_by(asset_event.c.id.desc()).limit(limit))
    return [Source(*row) for row in rows]


def triggerer(db: Connection, run: Run, starts: Sequence[Event]) -> Event | None:
    """The one of these attempts that triggered the run. Its XCom names the run, but not the DAG."""
    found = [
        (start, at)
        for batch in batches(starts, _AT_ONCE)
        for start, at in _naming(db, run.ref.run_id, batch)
        if dags.read(start.dag_id, None).triggers.get(str(start.task_id)) in (None, run.ref.dag_id)
    ]
    created_at = run.queued_at or run.changed_at
    return min(found, key=lambda one: abs(one[1] - created_at))[0] if found else None


def _naming(db: Connection, run_id: str, starts: Sequence[Event]) -> list[tuple[Event, datetime]]:
    by_place: dict[tuple[object, ...], Event]
    if AIRFLOW.has_one_table_of_tries:
        names = ["task_instance_id"]
        by_place = {(UUID(one.airflow_id),): one for one in starts if one.airflow_id}
    else:
        names = ["dag_id", "task_id", "run_id", "map_index"]
        by_place = {tuple(getattr(one, name) for name in names): one for one in starts}
    columns = [xcom.c[name] for name in names]
    query = select(xcom.c.value, xcom.c.timestamp, *columns).where(
        xcom.c.key == "trigger_run_id",
        *(column.in_({place[n] for place in by_place}) for n, column in enumerate(columns)),
    )
    return [
        (by_place[tuple(place)], at)
        for value, at, *place in db.execute(query)
        if tuple(place) in by_place and run_id in (value, _decoded(value))
    ]


def _decoded(value: str | bytes) -> object:
    """Some versions encode it once more."""
    with suppress(ValueError, TypeError):
        return json.loads(value)
    return None
