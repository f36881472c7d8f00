"""Keeps incidents, and what recipients are owed, in step with the journal."""

import time
from collections.abc import Sequence
from datetime import datetime
from functools import cache, partial

from sqlalchemy import func, select
from sqlalchemy.engine import Connection

from ..host.database import engine
from ..journal import cursors, lease, records, schema
from ..model.events import START, Event
from ..model.incidents import Incident
from ..model.notices import Item
from ..model.settings import Settings
from ..sinks.base import Receipt, Sink
from . import upkeep
from .books import Books
from .track import Tracker, topic_in

_UPKEEP_SECONDS = 15


class IncidentSink(Sink):
    name = "incidents"
    remedy = "Airflow's database user needs the right to write our tables."
    carries_mail = True
    feeds_others = True

    def __init__(self, settings: Settings, term: lease.Term | None = None) -> None:
        super().__init__(settings, term)
        self._has_rerouted = False
        self._upkeep_at = 0.0
        self._removals = upkeep.Removals(settings, records.IS_FAILURE)

    def deliver(self, events: Sequence[Event]) -> Receipt:
        last_seq = events[-1].seq
        events = [event for event in events if event.phase != START and not event.historic]
        failures = [event for event in events if event.is_bad_news]
        bad_runs = {event.run_key for event in failures}
        runs = bad_runs | {event.run_key for event in events if event.is_run}
        with engine().connect() as db:
            dag_ids = (event.dag_id for event in events)
            known = records.among(
                db, Incident, "dag_id", dag_ids, records.IS_OPEN, records.IS_FAILURE
            )
            owed = records.among(db, Item, "run_key", runs - bad_runs)
            if not (failures or known or owed):
                return Receipt()
            known += records.latest_incidents(db, map(topic_in, failures)).values()
            tracker = Tracker(known, _counted(db, bad_runs, events[0].seq))
            incidents = _track(db, tracker, events)
        with lease.writing(self.term) as db:
            books = Books(db, self.settings, runs)
            for event in events:
                if event.is_bad_news:
                    books.fail(event, incidents[event.seq])
                if event.is_run:
                    books.end(event)
            changed = books.save(tracker)
            cursors.change(db, self.name, acked_seq=last_seq)  # so that no run is counted twice
        return Receipt(sent=changed)

    def send_due(self, *, hurried: bool) -> Receipt:
        changed = False
        if not self._has_rerouted:
            changed, self._has_rerouted = upkeep.reroute(self.settings, self.term), True
        if hurried or time.monotonic() >= self._upkeep_at:
            self._upkeep_at = time.monotonic() + _UPKEEP_SECONDS  # so a fault delays no events
            changed |= upkeep.end_silences(self.term) | self._removals.resolve(self.term)
        return Receipt(changed, again_in=self._upkeep_at - time.monotonic())

    def check(self) -> str:
        with engine().connect() as db:
            return f"{db.scalar(select(func.count()).where(records.IS_OPEN)):,} open"


def _counted(db: Connection, run_keys: set[str], before: int) -> dict[tuple[str, str], int]:
    event = schema.event.c
    query = select(event.run_key, event.cause, func.max(event.seq)).where(
        event.run_key.in_(run_keys),
        event.seq < before,
        event.status == "FAILED",
        event.will_retry.is_not(True),
    )
    rows = db.execute(query.group_by(event.run_key, event.cause))
    return {(run_key, cause): seq for run_key, cause, seq in rows}


def _track(db: Connection, tracker: Tracker, events: Sequence[Event]) -> dict[int, Incident]:
    """Returns the incident of each failure, by `seq`."""
    from ..host.tables import attempts  # `status` loads every sink, and needs no Airflow models

    run = schema.run.c
    query = select(run.run_key, run.dag_run_id).where(run.run_key.in_({e.run_key for e in events}))
    numbers = {run_key: number for run_key, number in db.execute(query)}  # noqa: C416
    all_passed_at = cache(partial(attempts.all_passed_at, db))
    incidents = {}
    for event in events:
        if event.is_bad_news:
            incidents[event.seq] = tracker.fail(event, numbers[event.run_key])
        elif event.status in ("SUCCESS", "SKIPPED") and tracker.awaits(event):
            at: datetime | None = event.event_time if event.status == "SUCCESS" else None
            if event.is_mapped or "region" in event.context:
                last = all_passed_at(event.dag_id, event.run_id, event.task_id)
                at = last and max(last, event.event_time)
            if at:
                tracker.succeed(event, numbers[event.run_key], at)
    return incidents
