"""A timetable calls for an interval that no run covers."""

from collections.abc import Iterable
from datetime import UTC, datetime

from .. import journal
from ..host.tables import dags, schedules, timetables
from ..journal import records
from ..journal.schema import event
from ..model import ids
from ..model.events import END, START, Event
from ..model.incidents import topic_of
from ..model.routes import MISSED, WINDOW
from ..model.stored import Span
from ..model.watched import BACKFILL, SCHEDULED, RunTimes
from ..plumbing.text import count_of, span_of_time, time_of
from .docket import Docket, Finding
from .missed import NO_SCHEDULER
from .scene import Scene

_CAUSE = "skipped window"
_GAPS_KEPT = 1000


def look(scene: Scene, docket: Docket) -> None:
    is_new = event.c.seq.between(scene.new_seqs.start, scene.new_seqs.stop - 1)
    has_length = event.c.data_interval_start < event.c.data_interval_end
    of_run = (event.c.task_id.is_(None), event.c.phase != START)
    for end in journal.read(scene.db, is_new, has_length, *of_run, brief=True):
        if end.phase == END and not (end.historic or end.clear_number or end.run_type == BACKFILL):
            _look_behind(scene, docket, end)
        incident = docket.find(end.dag_id, WINDOW, _CAUSE)
        if incident and end.status == "SUCCESS":
            covered = _span(end.data_interval_start, end.data_interval_end)
            incident.gaps = uncovered(incident.gaps, [covered])
            docket.change(incident)
            if not incident.gaps:
                docket.resolve(incident)


def uncovered(gaps: Iterable[Span], covers: Iterable[Span]) -> list[Span]:
    left = list(gaps)
    for first, last in filter(lambda cover: cover[0] < cover[1], covers):
        parts = (part for a, b in left for part in ((a, min(b, first)), (max(a, last), b)))
        left = [(a, b) for a, b in parts if a < b]
    return left


def _look_behind(scene: Scene, docket: Docket, end: Event) -> None:
    """A run that failed leaves no gap: it has a notice of its own."""
    until = end.logical_date if end.run_type == SCHEDULED else None
    runs = schedules.latest_runs(scene.db, end.dag_id, until)
    if not runs or runs[0].ref.run_id != end.run_id:
        return
    this, *earlier = runs
    is_scheduled = SCHEDULED in (end.run_type, *(run.run_type for run in earlier))
    alike = (
        run for run in earlier if run.run_type == (SCHEDULED if is_scheduled else end.run_type)
    )
    previous, steady_since = next(alike, None), scene.steady_since(end.dag_id)
    if not (previous and steady_since and this.run_type == previous.run_type):
        return
    if (previous.queued_at or steady_since) <= steady_since:
        return
    incident = docket.find(end.dag_id, WINDOW, _CAUSE)
    known = incident.gaps if incident else []
    covers = [_span(run.interval_start, run.interval_end) for run in earlier]
    if gaps := uncovered(_between(scene, previous, this), covers + known):
        incident = docket.occur(_finding(scene, end, previous, gaps, len(known)))
        incident.gaps = [*known, *gaps][-_GAPS_KEPT:]


def _between(scene: Scene, previous: RunTimes, this: RunTimes) -> list[Span]:
    """Only the timetable knows whether it leaves out weekends on purpose."""
    start, end, until = previous.interval_start, previous.interval_end, this.interval_start
    if not (start and end and until and start < end < until <= scene.now):
        return []
    slot = timetables.following(dags.read(this.ref.dag_id, None), start, end)
    is_skipped = slot and slot.start < slot.end <= until
    return [_span(max(slot.start, end), until)] if slot and is_skipped else []


def _finding(scene: Scene, end: Event, previous: RunTimes, gaps: list[Span], older: int) -> Finding:
    first, last = (time_of(datetime.fromtimestamp(at, UTC)) for at in (gaps[0][0], gaps[-1][1]))
    length = span_of_time(sum(b - a for a, b in gaps))
    evidence = f"No run covers {first} to {last} UTC ({length}); a backfill would"
    evidence += f". {count_of(older, 'earlier gap')} too" * bool(older)
    finding = Finding(end.dag_id, WINDOW, _CAUSE, evidence, run_id=end.run_id)
    topic = topic_of(end.dag_id, MISSED, NO_SCHEDULER)
    outage = records.latest_incidents(scene.db, [topic]).get(topic)
    if outage and previous.queued_at and outage.opened_at > previous.queued_at:
        return finding._replace(is_foretold=True)
    back_at = scene.scheduling.live_since
    if back_at and not scene.has_settled:  # the gaps of one outage come in over a while
        return finding._replace(occasion=ids.digest(WINDOW, back_at), due_at=back_at + scene.grace)
    return finding


def _span(start: datetime | None, end: datetime | None) -> Span:
    return (start.timestamp(), end.timestamp()) if start and end else (0, 0)
