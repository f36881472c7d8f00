"""A scheduled run has not started within the grace of when it was due."""

from collections.abc import Hashable
from datetime import datetime
from typing import NamedTuple

from ..host.tables import dags, schedules, timetables
from ..model import ids
from ..model.incidents import ENDED, RECOVERED, WAS_PAUSED, Incident
from ..model.routes import MISSED
from ..model.watched import BACKFILL, SCHEDULED, Listed, RunTimes
from ..plumbing.text import time_of
from .docket import Docket, Finding
from .scene import Scene

NO_SCHEDULER = "no live scheduler"
_BLOCKED, _UNEXPLAINED = "max_active_runs", "not started"


class _Wait(NamedTuple):
    last_start: datetime | None  # of a scheduled run
    due_at: datetime | None


class Missed:
    def __init__(self) -> None:
        self._waits: dict[str, tuple[Hashable, _Wait | None]] = {}

    def look(self, scene: Scene, docket: Docket) -> None:
        incidents = {incident.dag_id: incident for incident in docket.open_of(MISSED)}
        waits = self._read_waits(scene, incidents)
        ended = {key for key, one in incidents.items() if _is_over(scene, one, waits.get(key))}
        outage = {key for key, one in incidents.items() if one.cause == NO_SCHEDULER}
        if scene.scheduling.live_since and not scene.has_settled and outage - ended:
            ended -= outage  # one outage, one recovery
        for dag_id in ended:
            is_paused = scene.listed[dag_id].is_paused
            docket.resolve(incidents.pop(dag_id), WAS_PAUSED if is_paused else RECOVERED)
        for dag_id in outage - ended if scene.has_settled else ():
            docket.resolve(incidents.pop(dag_id), ENDED)  # something else now holds it up
        for dag_id, (_, due_at) in waits.items():
            is_late = due_at and due_at + scene.grace < scene.now
            if due_at and is_late and (finding := _explain(scene, scene.listed[dag_id], due_at)):
                cause = incidents[dag_id].cause if dag_id in incidents else finding.cause
                docket.persist(finding._replace(cause=cause))

    def _read_waits(self, scene: Scene, incidents: dict[str, Incident]) -> dict[str, _Wait]:
        """A DAG's runs are read once it has waited for two looks, and again if anything moves."""
        before, self._waits = self._waits, {}
        for dag_id, dag in scene.listed.items():
            if _is_waiting(scene, dag) and (since := scene.steady_since(dag_id)):
                state = (since, dag.next_due_at, *scene.unfinished.get(dag_id, ()))
                known, wait = before.get(dag_id, (None, None))
                if (known or dag_id in incidents) and (state != known or not wait):
                    wait = _read_wait(scene, dag, since)
                self._waits[dag_id] = (state, wait)
        return {dag_id: wait for dag_id, (_, wait) in self._waits.items() if wait}


def _active(scene: Scene, dag: Listed) -> list[RunTimes]:
    return [run for run in scene.unfinished.get(dag.dag_id, ()) if run.run_type != BACKFILL]


def _is_waiting(scene: Scene, dag: Listed) -> bool:
    if dag.next_due_at and dag.next_due_at <= scene.now:
        return dag.goes_by_clock
    if not (active := dag.dag_id in scene.unfinished and _active(scene, dag)):
        return False
    is_full = not dag.next_due_at and len(active) >= (dag.max_active_runs or 0)
    return is_full or any((run.run_type, run.state) == (SCHEDULED, "queued") for run in active)


def _read_wait(scene: Scene, dag: Listed, steady_since: datetime) -> _Wait:
    """Airflow's own date is no use: it moves on with the clock, or is cleared, while it waits."""
    version, runs = dags.read(dag.dag_id, None), schedules.latest_runs(scene.db, dag.dag_id)
    started = [run for run in runs if run.run_type == SCHEDULED and run.state != "queued"]
    starts = sorted((run.started_at for run in started if run.started_at), reverse=True)
    due_at, since = dag.next_due_at, max([steady_since, *starts])
    if started and (start := started[0].interval_start) and (end := started[0].interval_end):
        slot = timetables.following(version, start, end)
        due_at = slot.due_at if slot else due_at
    elif len(runs) == schedules.LATEST_RUNS:  # the last scheduled run may be hidden behind these
        since = max(since, runs[-1].queued_at or since)
    if not due_at or due_at <= since:
        # What was due before the last start, or an unpause, is being caught up with.
        if due_at and len(starts) > 1 and steady_since <= starts[1]:
            since += 3 * (starts[0] - starts[1])
        slot = timetables.following(version, since, since)
        due_at = slot.due_at if slot else None
    return _Wait(starts[0] if starts else None, due_at)


def _is_over(scene: Scene, incident: Incident, wait: _Wait | None) -> bool:
    if wait:
        return bool(wait.last_start and wait.last_start > incident.opened_at)
    dag = scene.listed.get(incident.dag_id)
    return bool(dag and (dag.is_paused or not dag.is_broken))


def _explain(scene: Scene, dag: Listed, due_at: datetime) -> Finding | None:
    """None while a scheduler is too new to blame, or may just have died."""
    heard_at, live_since = scene.scheduling
    if not live_since:
        since = f" since {time_of(heard_at)} UTC" if heard_at else ""
        evidence = (
            f"No scheduler has been alive{since}, so no run starts. More DAGs will miss runs, "
            "and some skip windows; `airflow-audit report incidents` lists them"
        )
        outage = ids.digest(NO_SCHEDULER, heard_at)
        return Finding(dag.dag_id, MISSED, NO_SCHEDULER, evidence, occasion=outage)
    if not (scene.has_settled and heard_at and heard_at > due_at):
        return None
    what = f"The run due on {time_of(due_at)} UTC has not started"
    occasion = ids.digest(MISSED, live_since) if due_at < live_since else None  # of an outage
    blocking = [r for r in _active(scene, dag) if (r.run_type, r.state) != (SCHEDULED, "queued")]
    if not blocking or len(blocking) < (dag.max_active_runs or 0):
        why = "A scheduler lives, and its log may say why"
        return Finding(dag.dag_id, MISSED, _UNEXPLAINED, f"{what}. {why}", occasion=occasion)
    first = min(blocking, key=lambda run: run.started_at or scene.now)
    why = (
        f"max_active_runs is {dag.max_active_runs}, and {first.ref.run_id} has been {first.state} "
        f"since {time_of(first.started_at or first.queued_at or scene.now)} UTC"
    )
    evidence, run_id = f"{what}: {why}", first.ref.run_id
    return Finding(dag.dag_id, MISSED, _BLOCKED, evidence, run_id=run_id, occasion=occasion)
