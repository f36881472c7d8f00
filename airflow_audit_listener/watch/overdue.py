"""An attempt or a run has been running or queued far beyond its own history."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from statistics import median
from typing import NamedTuple

from sqlalchemy import func, select

from .. import journal
from ..host.tables import schedules
from ..journal.events import PASSED_BY_ITSELF
from ..journal.schema import event
from ..model.events import START, Event, label_of
from ..model.incidents import ENDED, WHOLE_RUN
from ..model.routes import OVERDUE
from ..model.watched import BACKFILL, SCHEDULED
from ..plumbing.batching import BOUND_VALUES, batches, grouped
from ..plumbing.text import span_of_time
from .docket import Docket, Finding
from .scene import Scene, is_about_the_past

_HISTORY = (3, 30)  # the fewest and the most successes that it is judged by


class _Going(NamedTuple):
    dag_id: str
    run_id: str
    task_id: str | None
    map_index: int | None
    state: str
    since: datetime


class Overdue:
    def __init__(self) -> None:
        self._histories: dict[_Going, list[float]] = {}
        self._held_up: set[tuple[str, str]] = set()  # runs that an overdue attempt explains

    def look(self, scene: Scene, docket: Docket) -> None:
        going = list(_going(scene))
        self._histories = {
            one: self._histories[one] if one in self._histories else _history(scene, one)
            for one in going
            if one.since + scene.grace < scene.now
        }
        late = [
            one for one, history in self._histories.items() if _is_late(scene, one.since, history)
        ]
        self._held_up &= {one[:2] for one in going}
        self._held_up |= {one[:2] for one in late if one.task_id}
        # An attempt that has a history will speak for itself, and more to the point.
        spoken_for = self._held_up | {
            one[:2] for one, h in self._histories.items() if h and one.task_id
        }
        by_cause = grouped(late, lambda one: (one.dag_id, OVERDUE, _cause(one)))
        for incident in docket.open_of(OVERDUE):
            if (incident.dag_id, OVERDUE, incident.cause) not in by_cause:
                docket.resolve(incident, ENDED)
        for topic, alike in by_cause.items():
            first = min(alike, key=lambda one: one.since)
            history, is_news = self._histories[first], first.task_id or first[:2] not in spoken_for
            if docket.find(*topic) or (is_news and _is_late_by_itself(scene, first, history)):
                evidence = _evidence(scene, first, history, going)
                docket.persist(Finding(*topic, evidence, first.task_id or WHOLE_RUN, first.run_id))


def _cause(one: _Going) -> str:
    return f"overdue: {one.task_id}" if one.task_id else "overdue run"


def _going(scene: Scene) -> Iterator[_Going]:
    """In the runs that began while we watched, over a grace ago."""
    run_keys = []
    for dag_id in scene.unfinished.keys() & scene.watched.keys():
        runs = scene.unfinished[dag_id]
        last_start = max(filter(None, (run.started_at for run in runs)), default=None)
        for run in runs:
            since = run.started_at if run.state == "running" else run.queued_at
            if not (
                since and scene.watched[dag_id].watched_since <= since < scene.now - scene.grace
            ):
                continue
            if run.state == "running":
                run_keys.append(journal.run_key(run.ref))
            elif run.run_type not in (SCHEDULED, BACKFILL):  # a queue that moves is not stuck
                since = max(since, last_start or since)
                yield _Going(dag_id, run.ref.run_id, None, None, "queued", since)
    starts = _open_starts(scene, run_keys)
    current = {(e.dag_id, e.run_id) for e in starts if e.is_run and not is_about_the_past(e)}
    queued = schedules.queued_before(scene.db, scene.now - scene.grace) if current else []
    found = [
        _Going(e.dag_id, e.run_id, e.task_id, e.map_index, "running", e.event_time) for e in starts
    ]
    found += [
        _Going(r.dag_id, r.run_id, r.task_id, r.map_index, "queued", r.queued_dttm) for r in queued
    ]
    yield from (one for one in found if one[:2] in current)


def _open_starts(scene: Scene, run_keys: list[str]) -> list[Event]:
    """The journal has an attempt's first start, where Airflow has that of its latest poke."""
    alone = select(func.max(event.c.seq)).group_by(event.c.attempt_id).having(func.count() == 1)
    pages = (alone.where(event.c.run_key.in_(some)) for some in batches(run_keys, BOUND_VALUES))
    seqs = [seq for page in pages for seq in scene.db.execute(page).scalars()]
    return [
        start
        for some in batches(seqs, BOUND_VALUES)
        for start in journal.read(
            scene.db, event.c.seq.in_(some), event.c.phase == START, brief=True
        )
    ]


def _history(scene: Scene, one: _Going) -> list[float]:
    fewest, most = _HISTORY
    seconds = event.c.duration_sec if one.state == "running" else event.c.queued_sec
    query = select(seconds).filter_by(
        dag_id=one.dag_id, task_id=one.task_id, map_index=one.map_index
    )
    query = query.where(PASSED_BY_ITSELF, seconds.is_not(None))
    found = scene.db.execute(query.order_by(event.c.event_time.desc()).limit(most)).scalars().all()
    return list(found) if len(found) >= fewest else []


def _is_late(scene: Scene, since: datetime, history: Sequence[float]) -> bool:
    if not history:
        return False
    limit = max(3 * median(history), 2 * max(history), max(history) + scene.settings.watch_grace)
    return (scene.now - since).total_seconds() > limit


def _is_late_by_itself(scene: Scene, one: _Going, history: Sequence[float]) -> bool:
    """Not for a pause, or for want of a scheduler."""
    steady_since, live_since = scene.steady_since(one.dag_id), scene.scheduling.live_since
    if not (steady_since and live_since):
        return False
    return _is_late(scene, max(one.since, steady_since, live_since), history)


def _evidence(scene: Scene, one: _Going, history: Sequence[float], going: Sequence[_Going]) -> str:
    name = label_of(one.task_id or "The run", one.map_index)
    tasks = () if one.task_id else {g.task_id for g in going if g[:2] == one[:2] and g.task_id}
    return (
        f"{name} has been {one.state} for {span_of_time((scene.now - one.since).total_seconds())}; "
        f"the last {len(history)} {'took' if one.state == 'running' else 'waited'} "
        f"{span_of_time(min(history))} to {span_of_time(max(history))}"
    ) + (f". It is at {', '.join(sorted(tasks)[:5])}" if tasks else "")
