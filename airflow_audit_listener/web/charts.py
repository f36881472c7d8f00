"""What the DAG and run pages draw."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import func, select
from sqlalchemy.engine import Connection

from .. import journal
from ..journal.schema import event, run
from ..model.events import Event, now

POINTS_PER_TASK = 60
BARS_PER_PAGE = 500


class Point(NamedTuple):
    run_id: str
    ended_at: datetime
    seconds: float
    regressed: bool


def durations(
    db: Connection, dag_id: str, since: datetime, regressed: Collection[tuple[str, str]]
) -> dict[str, list[Point]]:
    """Each task's latest successes; for a mapped task, the slowest of each run."""
    ended_at = func.max(event.c.event_time)
    query = (
        select(event.c.task_id, event.c.run_id, ended_at, func.max(event.c.duration_sec))
        .filter_by(dag_id=dag_id, status="SUCCESS", phase="END")
        .where(event.c.event_time >= since, event.c.task_id.is_not(None))
        .where(event.c.duration_sec.is_not(None))
        .group_by(event.c.task_id, event.c.run_id)
        .order_by(ended_at)
    )
    points = defaultdict(list)
    for task_id, run_id, at, seconds in db.execute(query):
        points[task_id].append(Point(run_id, at, seconds, (task_id, run_id) in regressed))
    return {task_id: found[-POINTS_PER_TASK:] for task_id, found in sorted(points.items())}


class Bar(NamedTuple):
    event: Event
    queued: float  # these three are percentages of the whole time line
    started: float
    ended: float
    critical: bool


@dataclass
class Timeline:
    bars: list[Bar]
    attempts: int
    seconds: float
    critical_path: list[str]
    trace_id: str | None


def timeline(db: Connection, dag_id: str, run_id: str, page: int) -> Timeline | None:
    newest = select(run.c.run_key).filter_by(dag_id=dag_id, run_id=run_id)
    key = db.scalar(newest.order_by(run.c.dag_run_id.desc()).limit(1))
    names = "seq attempt_id task_id map_index span_id trace_id started_at ended_at queued_sec"
    columns = [event.c[name] for name in names.split()]
    after = event.c.context["after"].as_string().label("after")
    query = select(*columns, after).filter_by(run_key=key).where(event.c.task_id.is_not(None))
    rows = db.execute(query.order_by(event.c.seq)).all()
    if not rows:
        return None
    latest = sorted({row.attempt_id: row for row in rows}.values(), key=_queued_at)
    first = _queued_at(latest[0])
    last = max(row.ended_at or now() for row in latest)
    seconds = max((last - first).total_seconds(), 0.001)
    path = _critical_path(rows)
    shown = latest[(page - 1) * BARS_PER_PAGE : page * BARS_PER_PAGE]
    events = {e.seq: e for e in journal.read(db, event.c.seq.in_([row.seq for row in shown]))}

    def place(time: datetime) -> float:
        return round(100 * (time - first).total_seconds() / seconds, 2)

    bars = [
        Bar(
            events[row.seq],
            place(_queued_at(row)),
            place(row.started_at or row.ended_at),
            place(row.ended_at or last),
            row.span_id in path,
        )
        for row in shown
    ]
    return Timeline(bars, len(latest), seconds, list(path.values())[::-1], rows[-1].trace_id)


def _queued_at(row: Any) -> datetime:
    started_at: datetime = row.started_at or row.ended_at
    return started_at - timedelta(seconds=row.queued_sec or 0)


def _critical_path(rows: Collection[Any]) -> dict[str, str]:
    """From the attempt that ended last, back through the upstream that each had waited for."""
    ended = [row for row in rows if row.span_id and row.ended_at]
    by_span = {row.span_id: row for row in reversed(ended)}
    row = max(by_span.values(), key=lambda row: row.ended_at, default=None)
    path = {}
    while row and row.span_id not in path:
        path[row.span_id] = row.task_id + (f"[{row.map_index}]" if row.map_index >= 0 else "")
        row = by_span.get(row.after)
    return path
