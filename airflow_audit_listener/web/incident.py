"""What the page of one incident shows."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import func, select
from sqlalchemy.engine import Connection

from .. import journal
from ..host.runtime.web import Viewer
from ..journal import records, schema, silences
from ..journal.events import IS_CHANGE, PASSED_BY_ITSELF
from ..journal.schema import event
from ..model.changes import NO_RUN
from ..model.events import Event
from ..model.incidents import RUNS_NAMED, WHOLE_RUN, Incident, likeness
from ..model.notices import Thread
from ..model.routes import FAILED
from . import issues

_BEFORE = timedelta(days=1)  # or since the last good run, if that is longer
_NOTICED_WITHIN = timedelta(seconds=30)  # a change with no request has the time of the look
_CHANGES = 10  # of the DAG's own, and as many of others
_THINGS_ASKED_ABOUT = 200
_OTHERS = 20


class FailedRun(NamedTuple):
    latest: Event
    failures: int


def read(db: Connection, viewer: Viewer, one: Incident) -> dict[str, Any]:
    may_read_logs = viewer.may_read_logs(one.dag_id)
    spells = _spells(db, one)
    later = [other.first_seq for other in spells if other.first_seq > one.first_seq]
    good = _last_good_run(db, one)
    since = min(one.opened_at - _BEFORE, (good and good.started_at) or one.opened_at)
    in_force = silences.in_force(db)
    covering = (
        s for task in one.tasks or [WHOLE_RUN] for s in issues.covering(one, in_force, task)
    )
    threads = records.among(db, Thread, "topic", [one.topic] if one.is_latest else [])
    return {
        "issue": issues.Issue([one], not may_read_logs),
        "runs": _failed_runs(db, one, min(later, default=None)) if one.kind == FAILED else [],
        "last_good_run": good,
        "changed_since": since,
        "changes": _changes(db, viewer, one, since),
        "told": {thread.recipient: thread.told_at for thread in issues.knowing(one, threads)},
        "silences": list({silence.id: silence for silence in covering}.values()),
        "may_edit": viewer.may_edit(one.dag_id),
        "spells": spells[:_OTHERS],
        "elsewhere": _elsewhere(db, viewer, one) if may_read_logs else [],
    }


def _spells(db: Connection, one: Incident) -> list[Incident]:
    """The other times that this DAG had this trouble, the latest first."""
    others = records.among(db, Incident, "topic", [one.topic], schema.incident.c.id != one.id)
    return sorted(others, key=lambda other: other.opened_at, reverse=True)


def _elsewhere(db: Connection, viewer: Viewer, one: Incident) -> list[Incident]:
    table, own = schema.incident.c, likeness(one.kind, one.cause, one.example)
    same = (table.kind == one.kind, table.cause == one.cause, table.dag_id != one.dag_id)
    return [
        other
        for other in records.read(db, Incident, records.IS_OPEN, *same)
        if likeness(other.kind, other.cause, other.example) == own
        and viewer.may_read_tasks(other.dag_id)
        and viewer.may_read_logs(other.dag_id)
    ]


def _failed_runs(db: Connection, one: Incident, next_seq: int | None) -> list[FailedRun]:
    """The latest first."""
    last = func.max(event.c.seq)
    query = select(last, func.count()).filter_by(
        status="FAILED", dag_id=one.dag_id, cause=one.cause
    )
    query = query.where(
        event.c.will_retry.is_not(True),
        event.c.event_time.between(one.opened_at, one.last_seen),
        event.c.seq.between(one.first_seq, next_seq - 1 if next_seq else journal.head(db)),
    )
    found = db.execute(query.group_by(event.c.run_key).order_by(last.desc()).limit(RUNS_NAMED))
    counts = {seq: count for seq, count in found}  # noqa: C416
    return [FailedRun(e, counts[e.seq]) for e in journal.read(db, event.c.seq.in_(counts))][::-1]


def _last_good_run(db: Connection, one: Incident) -> Event | None:
    query = select(event.c.seq).filter_by(dag_id=one.dag_id, task_id=None, map_index=None)
    query = query.where(PASSED_BY_ITSELF)
    query = query.where(event.c.event_time < one.opened_at, event.c.run_id.not_in(one.run_ids))
    seq = db.scalar(query.order_by(event.c.event_time.desc()).limit(1))
    return next(iter(journal.read(db, event.c.seq == seq)), None) if seq else None


def _changes(db: Connection, viewer: Viewer, one: Incident, since: datetime) -> list[Event]:
    """Of a thing that changed often, only the last time."""
    just_before = event.c.event_time.between(since, one.opened_at + _NOTICED_WITHIN)
    last = func.max(event.c.seq)
    query = select(last).filter_by(run_key=NO_RUN).where(IS_CHANGE, just_before)
    query = query.group_by(event.c.action, event.c.target).order_by(last.desc())

    def latest(dag_id: str, most: int) -> list[Event]:
        seqs = db.execute(query.where(event.c.dag_id == dag_id).limit(most)).scalars().all()
        return journal.read_all(db, event.c.seq.in_(seqs))

    things = [
        change
        for change in latest("", _THINGS_ASKED_ABOUT)
        if (kind := str(change.action).partition("_")[2])
        and viewer.may_read_thing(kind, str(change.target))
    ]
    return [*latest(one.dag_id, _CHANGES), *things[-_CHANGES:]]
