"""What changes incidents with no event: a mended route, a silence's end, a task's removal.

Each function returns whether it has changed anything.
"""

from collections import defaultdict
from datetime import datetime
from typing import Any

from sqlalchemy import delete, exists, select, update
from sqlalchemy.engine import Connection

from .. import journal
from ..host.database import engine
from ..journal import cursors, lease, records, schema
from ..journal.schema import item, silence, thread
from ..model.events import now
from ..model.incidents import WHOLE_RUN, Incident, Silence
from ..model.notices import (
    PAUSED,
    PENDING,
    RECOVERY,
    RUN,
    TO_CONNECTION,
    TO_SEND,
    UNSETTLED,
    Item,
    sink_of,
)
from ..model.settings import Settings
from ..plumbing.batching import batches
from . import audience, owe
from .books import Books
from .track import Tracker, topic_in

_RUNS_AT_ONCE = 100


def reroute(settings: Settings, term: lease.Term | None) -> bool:
    """What waited for a bad route or address goes to those whom the settings now name."""
    with lease.writing(term) as db:
        _retire_connections(db, settings)
        paused = select(item.c.run_key).filter_by(state=PAUSED).distinct()
        run_keys = db.execute(paused).scalars().all()
    if not (settings.routes or settings.email_to):  # this courier may merely lack a variable
        return False
    for some in batches(run_keys, _RUNS_AT_ONCE):
        with lease.writing(term) as db:
            _offer_again(db, settings, some)
            if not audience.has_bad_routes(settings):
                db.execute(delete(item).where(item.c.state == PAUSED, item.c.run_key.in_(some)))
    return bool(run_keys)


def _retire_connections(db: Connection, settings: Settings) -> None:
    """One that no route names is served until it is owed nothing. One that never worked is not."""
    routed = {sink_of(recipient) for route in settings.routes for recipient in route.to}
    for name, state in cursors.read_all(db).items():
        if not name.startswith(TO_CONNECTION) or name in routed:
            continue
        if not state.last_success_at:
            of_runs = update(item).where(item.c.sink == name, item.c.form != RECOVERY)
            unrouted = {"sink": sink_of(audience.UNROUTED), "recipient": audience.UNROUTED}
            db.execute(of_runs.values(state=PAUSED, **unrouted))
        is_owed = exists().where(item.c.sink == name, item.c.state.in_(UNSETTLED))
        is_told = exists().where(
            thread.c.recipient == name.removeprefix(TO_CONNECTION), thread.c.is_open
        )
        if not (state.last_success_at and db.scalar(select(is_owed | is_told))):
            cursors.forget(db, name)


def _offer_again(db: Connection, settings: Settings, run_keys: list[str]) -> None:
    books, served = Books(db, settings, run_keys), defaultdict(set)
    for stored in books.stored:
        for seq in stored.seqs:
            served[seq].add(stored.recipient)
    event = schema.event.c
    of_interest = (event.status == "FAILED") | (
        event.task_id.is_(None) & event.ended_at.is_not(None)
    )
    seen = event.seq <= cursors.read_all(db)["incidents"].acked_seq
    events = journal.read(db, event.run_key.in_(run_keys), of_interest, seen)
    waited = {one.seq: topic_in(one) for one in events if audience.UNROUTED in served[one.seq]}
    tracker = Tracker(records.latest_incidents(db, waited.values()).values(), {})
    tracker.changed = {incident.id: incident for incident in tracker.latest.values()}
    for one in events:
        if one.seq in waited:
            books.fail(one, tracker.latest.get(waited[one.seq]), but_for=served[one.seq])
        if one.is_run:
            books.end(one)
    books.save(tracker)


def end_silences(term: lease.Term | None) -> bool:
    has_ended = (~silence.c.is_over, silence.c.expires_at <= now())
    with engine().connect() as db:
        if not (ended := records.read(db, Silence, *has_ended)):
            return False
    with lease.writing(term) as db:
        kept_quiet = (item.c.state.in_(TO_SEND), item.c.form != RUN, item.c.due_at.is_(None))
        db.execute(update(item).where(*kept_quiet).values(state=PENDING, due_at=now()))
        incidents = records.read(db, Incident, records.IS_OPEN)
        run_keys = (key for incident in incidents for key in incident.recipients.values())
        latest = {
            (one.recipient, one.run_key, topic): one
            for one in records.among(db, Item, "run_key", run_keys)
            for topic in one.topics
        }
        sinks = cursors.read_all(db)
        announced = (
            owe.announcement(incident, one, ended, now())
            for incident in incidents
            for recipient, run_key in incident.recipients.items()
            if (one := latest.get((recipient, run_key, incident.topic))) and one.sink in sinks
        )
        records.save(db, list(filter(None, announced)))
        over = update(silence).where(silence.c.id.in_([one.id for one in ended]))
        db.execute(over.values(is_over=True))
    return True


class Removals:
    """Reads a DAG again only when Airflow has stored it anew."""

    def __init__(self, settings: Settings, of_kinds: Any) -> None:
        self._settings, self._of_kinds = settings, of_kinds
        self._tasks: dict[tuple[str, datetime | None], set[str]] = {}

    def resolve(self, term: lease.Term | None) -> bool:
        from ..host.tables import dags  # `status` loads every sink, and needs no Airflow models

        with engine().connect() as db:
            if not (incidents := records.read(db, Incident, records.IS_OPEN, self._of_kinds)):
                return False
            audited = filter(self._settings.audits, {incident.dag_id for incident in incidents})
            stored_at = dags.stored_at(db, audited)
        self._tasks = {
            key: self._tasks.get(key) or {WHOLE_RUN, *dags.read(key[0], None).owners}
            for key in stored_at.items()
        }
        tasks = {dag_id: found for (dag_id, _), found in self._tasks.items()}
        tracker = Tracker(incidents, {})
        for incident in incidents:
            if (left := tasks.get(incident.dag_id, set())) != {WHOLE_RUN}:  # else it is not stored
                tracker.keep_only(incident, left, now())
        if not tracker.changed:
            return False
        with lease.writing(term) as db:
            return Books(db, self._settings, ()).save(tracker)
