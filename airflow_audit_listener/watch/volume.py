"""A load is empty, or far outside its history. The rule is the report's."""

from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import exists, select, update
from sqlalchemy.engine import Connection

from .. import journal
from ..host.tables import dags, timetables
from ..journal.schema import event, load, run
from ..model.events import START, label_of
from ..model.routes import VOLUME
from ..model.watched import BACKFILL, SCHEDULED
from ..plumbing.batching import grouped
from ..plumbing.text import count_of
from ..reports.query import Scope, run_report
from .docket import Docket, Finding
from .scene import Scene, is_about_the_past

AT_ONCE = 1000


def unjudged(scene: Scene) -> list[Any]:
    """Like a failure, a load waits a while for its run to end, so that a run is one notice."""
    has_waited = load.c.ended_at <= scene.now - timedelta(seconds=scene.settings.email_hold)
    query = select(load, run.c.is_open).join_from(load, run, load.c.run_key == run.c.run_key)
    query = query.where(~load.c.is_judged, ~run.c.is_open | has_waited)
    return list(scene.db.execute(query.order_by(load.c.id).limit(AT_ONCE)))


def mark_judged(db: Connection, loads: list[Any]) -> None:
    if loads:
        db.execute(
            update(load).where(load.c.id.in_([one.id for one in loads])).values(is_judged=True)
        )


def look(scene: Scene, docket: Docket, loads: list[Any]) -> None:
    if not (loads := [one for one in loads if one.dag_id in scene.watched]):
        return
    doubtful = _anomalous(scene, loads, is_strict=True)
    suspects = [one for one in loads if one.attempt_id in doubtful or not one.rows_written]
    verdicts = _anomalous(scene, suspects) if suspects else {}
    for some in grouped(loads, lambda one: (one.run_key, one.task_id)).values():
        latest = list({one.map_index: one for one in some}.values())
        odd = [one for one in latest if one.attempt_id in verdicts]
        first = (odd or latest)[0]
        topic = (first.dag_id, VOLUME, f"volume: {first.task_id}")
        incident = docket.find(*topic)
        index, moment, _ = incident.tasks[first.task_id] if incident else (0, 0, 0)
        if odd and _is_current(scene, first):
            evidence = _evidence(first, verdicts[first.attempt_id], len(odd) - 1)
            incident = docket.occur(Finding(*topic, evidence, first.task_id, first.run_id))
            incident.tasks[first.task_id] = (first.map_index, max(first.moment, moment or 0), 0)
        elif incident and not odd and first.moment >= moment:
            # A quiet weekend proves nothing. Nor does another expansion, while more may come.
            filled = {one.map_index for one in latest if one.rows_written}
            if index in filled or (filled and not first.is_open and first.moment > moment):
                docket.resolve(incident)


def _anomalous(scene: Scene, loads: list[Any], *, is_strict: bool = False) -> dict[str, Any]:
    scope = Scope(since=scene.now, loads=[one.id for one in loads], is_strict=is_strict)
    rows = run_report(scene.db, "volumes", scope)[1]
    return {row["attempt_id"]: row for row in rows if row["anomalous"]}


def _is_current(scene: Scene, one: Any) -> bool:
    if one.run_type == SCHEDULED:
        of_run = (event.c.task_id.is_(None), event.c.phase == START)
        starts = journal.of_run(scene.db, one.run_key, *of_run, brief=True)
        return not any(map(is_about_the_past, starts[-1:]))
    is_later = (load.c.series == one.series, load.c.moment > one.moment, load.c.id < one.id)
    return one.run_type != BACKFILL and not scene.db.scalar(select(exists().where(*is_later)))


def _evidence(one: Any, verdict: dict[str, Any], others: int) -> str:
    name = label_of(one.task_id, one.map_index)
    zone = timetables.zone_of(dags.read(one.dag_id, None))
    weekday = f"{datetime.fromtimestamp(one.moment, UTC).astimezone(zone):%A}"
    history = "it was never empty before"
    if weeks := verdict["weeks"]:
        ends = dict.fromkeys(f"{verdict[end]:,}" for end in ("fewest_rows", "most_rows"))
        days = f"the last {weeks} {weekday}s" if weeks > 1 else f"an earlier {weekday}"
        history = f"{days} had {' to '.join(ends)}"
    more = f". {count_of(others, 'more expansion')} of it stood out too" if others else ""
    return f"{name} wrote {count_of(one.rows_written, 'row')}; {history}{more}"
