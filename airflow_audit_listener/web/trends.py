"""What a DAG's page shows: each task's durations, rows and failures over time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import case, func, select
from sqlalchemy.engine import Connection

from ..journal.schema import event, load
from ..model.events import now
from ..plumbing.batching import grouped
from ..reports.query import Scope, reach, run_report
from .paging import Paged

_TASKS_PER_PAGE = 10
_EVENTS_READ = 30_000
_LOADS_JUDGED = 1000
_SLOTS = 100  # on the time axis; each draws one point
_VERSIONS = 20
_RUNS_AT_ONCE = 100
_RUN_STARTS = {"task_id": None, "map_index": None, "status": "RUNNING"}  # as the index has them


class Point(NamedTuple):
    at: datetime
    run_id: str
    value: float
    low: float | None = None  # of the expected range
    high: float | None = None
    is_odd: bool = False


@dataclass
class Series:
    drawn: list[Point]
    odd: list[Point]

    @property
    def latest(self) -> Point:
        return self.drawn[-1]


@dataclass
class Trend:
    task_id: str
    is_mapped: bool
    usual_sec: float | None
    durations: Series | None
    rows: Series | None
    failures: Series | None  # those that were final are odd


def read(db: Connection, dag_id: str, period_start: datetime, page: int) -> dict[str, Any]:
    of_dag = event.c.dag_id == dag_id
    tasks = Paged(_tasks(db, of_dag, period_start), page, _TASKS_PER_PAGE)
    if not tasks.shown:
        return {"tasks": tasks, "trends": []}
    shown = (of_dag, event.c.task_id.in_(tasks.shown))
    since = reach(db, period_start, _EVENTS_READ, *shown)
    scope = Scope(since=since, dags=[dag_id], tasks=tasks.shown)
    successes = grouped(run_report(db, "durations", scope)[1], lambda row: row["task_id"])
    failures = grouped(_failures(db, *shown, event.c.event_time >= since), lambda row: row.task_id)
    ranges, begun_earlier = _ranges(db, scope), _begun_before(db, dag_id, since)

    def has_all_its_rows(row: dict[str, Any]) -> bool:
        lacks_expansions = row["map_index"] >= 0 and row["run_id"] in begun_earlier
        return row["total_rows"] is not None and not lacks_expansions

    times = [row["ended_at"] for rows in successes.values() for row in rows]
    times += [row.at for rows in failures.values() for row in rows]
    first, last = min(times, default=now()), max(times, default=now())
    length = max(last - first, timedelta(seconds=1))

    def series(points: Iterable[Point]) -> Series | None:
        return _thinned(list(points), lambda at: int(_SLOTS * ((at - first) / length)))

    trends = [
        Trend(
            task,
            any(row["map_index"] >= 0 for row in successes[task]),
            successes[task][-1]["usual_sec"] if successes[task] else None,
            series(map(_duration, successes[task])),
            series(_load(row, ranges) for row in successes[task] if has_all_its_rows(row)),
            series(Point(r.at, r.run_id, r.tries, is_odd=bool(r.is_final)) for r in failures[task]),
        )
        for task in tasks.shown
    ]
    return {
        "tasks": tasks,
        "trends": trends,
        "span": (first, last),
        "versions": _versions(db, dag_id, first, last),
        "cut_at": since if since > period_start else None,
    }


def _tasks(db: Connection, of_dag: Any, since: datetime) -> list[str]:
    ran = (of_dag, event.c.status.in_(("SUCCESS", "FAILED")), event.c.event_time >= since)
    return sorted(
        filter(None, db.execute(select(event.c.task_id).where(*ran).distinct()).scalars())
    )


def _begun_before(db: Connection, dag_id: str, since: datetime) -> set[str]:
    starts = select(event.c.run_id).filter_by(dag_id=dag_id, **_RUN_STARTS)
    latest = starts.where(event.c.event_time < since).order_by(event.c.event_time.desc())
    return set(db.execute(latest.limit(_RUNS_AT_ONCE)).scalars())


def _failures(db: Connection, *where: Any) -> Sequence[Any]:
    at = func.max(event.c.event_time).label("at")
    is_final = func.max(case((event.c.will_retry, 0), else_=1)).label("is_final")
    query = select(event.c.task_id, event.c.run_id, at, func.count().label("tries"), is_final)
    query = query.where(*where, event.c.status == "FAILED", event.c.error_type != "Cleared")
    return db.execute(
        query.group_by(event.c.task_id, event.c.run_id, event.c.pass_id).order_by(at)
    ).all()


def _ranges(db: Connection, scope: Scope) -> dict[tuple[str, datetime], dict[str, Any]]:
    """Of the latest loads. Each expansion of a mapped task has a range, so their sum has none."""
    query = select(load.c.id).filter_by(map_index=-1).where(load.c.ended_at >= scope.since)
    query = query.where(load.c.dag_id.in_(scope.dags or ()), load.c.task_id.in_(scope.tasks))
    loads = db.execute(query.order_by(load.c.ended_at.desc()).limit(_LOADS_JUDGED)).scalars().all()
    rows = run_report(db, "volumes", replace(scope, loads=loads))[1] if loads else ()
    return {(row["task_id"], row["ended_at"]): row for row in rows}


def _duration(row: dict[str, Any]) -> Point:
    high = row["longest_expected_sec"]
    return Point(
        row["ended_at"],
        row["run_id"],
        row["duration_sec"],
        None if high is None else 0,
        high,
        row["anomalous"],
    )


def _load(row: dict[str, Any], ranges: dict[tuple[str, datetime], dict[str, Any]]) -> Point:
    point = Point(row["ended_at"], row["run_id"], row["total_rows"])
    if not (judged := ranges.get((row["task_id"], point.at))):
        return point
    low, high = judged["expected_low"], judged["expected_high"]
    return point._replace(low=low, high=high, is_odd=judged["anomalous"])


def _thinned(points: list[Point], slot_of: Callable[[datetime], int]) -> Series | None:
    """Where points crowd, the one that stands out most is drawn. The latest always is."""
    if not points:
        return None
    slots = grouped(points[:-1], lambda point: slot_of(point.at)).values()
    kept = [max(some, key=lambda point: (point.is_odd, point.value)) for some in slots]
    drawn = [*kept, points[-1]] if len(points) > _SLOTS else points
    return Series(drawn, [point for point in points if point.is_odd])


def _versions(db: Connection, dag_id: str, first: datetime, last: datetime) -> Sequence[Any]:
    """When each version or commit first ran. A clear can bring an old one back."""
    at = func.min(event.c.event_time).label("at")
    code = (event.c.dag_version, event.c.bundle_version)
    query = select(*code, at).filter_by(dag_id=dag_id, **_RUN_STARTS)
    found = db.execute(query.where(event.c.dag_version.is_not(None)).group_by(*code).order_by(at))
    return [row for row in found.all()[1:] if first <= row.at <= last][-_VERSIONS:]
