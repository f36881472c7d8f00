"""Drops old runs, incidents and loads that every sink has accepted, and that are sealed."""

from datetime import datetime, timedelta

from sqlalchemy import delete, exists, func, select, update

from ..host.database import engine
from ..model.changes import CLI_EFFECT, NO_RUN
from ..model.events import now
from ..model.notices import RECOVERY, UNSETTLED
from ..model.routes import FAILED
from ..plumbing.batching import BOUND_VALUES, batches
from . import events, lease, seals
from .schema import event, incident, item, load, run, seal, set_aside, silence, sink, thread

_RUNS_AT_ONCE = 100
_LOADS_KEPT = (timedelta(weeks=18), 70)  # as far back as the volume rule can look


def prune(before: datetime, term: lease.Term | None = None) -> int:
    """Drop one batch and return its number of events; 0 when nothing is left to drop.

    Each run keeps its row in `audit_run`, so that it is not journalled again.
    """
    of_run = event.c.run_key == run.c.run_key
    slowest = select(func.min(sink.c.acked_seq)).where(~sink.c.unwanted).scalar_subquery()
    sealed = select(func.coalesce(func.max(seal.c.last_seq), 0)).where(seals.IS_CLOSED)
    is_in_open_seal = exists().where(~seals.IS_CLOSED) & (event.c.seq > sealed.scalar_subquery())
    is_needed = func.coalesce(event.c.seq > slowest, False) | is_in_open_seal
    is_needed |= event.c.seq.in_(select(set_aside.c.seq))
    changes = select(event.c.seq).filter_by(run_key=NO_RUN).limit(BOUND_VALUES)
    old = (
        select(run.c.run_key)
        .filter_by(is_open=False)
        .where(
            run.c.last_event_at < before,
            ~exists().where(of_run, is_needed),
            ~exists().where(item.c.run_key == run.c.run_key, item.c.state.in_(UNSETTLED)),
        )
        .limit(_RUNS_AT_ONCE)
    )
    with lease.writing(term) as db:
        keys = db.execute(old).scalars().all()
        mark = update(run).where(run.c.run_key.in_(keys))
        db.execute(mark.values(pruned_until=run.c.last_event_at))
        db.execute(mark.values(last_event_at=None))
        db.execute(delete(item).where(item.c.run_key.in_(keys)))
        dropped = db.execute(delete(event).where(event.c.run_key.in_(keys))).rowcount
        if seen_at := lease.read(db).changes_seen_at:  # a later one would be found again
            changes = changes.where(event.c.event_time <= seen_at - CLI_EFFECT)
        seqs = db.execute(changes.where(event.c.event_time < before, ~is_needed)).scalars().all()
        dropped += db.execute(delete(event).where(event.c.seq.in_(seqs))).rowcount
        events.resize(db, -dropped)
        return dropped


def prune_incidents(before: datetime, term: lease.Term | None, *, has_archive: bool) -> None:
    """Those that were resolved by then, with all that only they need."""
    unsettled = item.c.state.in_(UNSETTLED)
    is_needed = incident.c.is_latest & incident.c.dag_id.in_(select(item.c.dag_id).where(unsettled))
    old = delete(incident).where(incident.c.resolved_at < before, ~is_needed)
    with lease.writing(term) as db:
        db.execute(old.where(incident.c.is_archived) if has_archive else old)
        db.execute(delete(thread).where(~exists().where(incident.c.topic == thread.c.topic)))
        of_incidents = (item.c.form == RECOVERY) | (item.c.kind != FAILED)
        is_orphan = ~exists().where(incident.c.id == item.c.run_key)
        db.execute(delete(item).where(of_incidents, is_orphan, ~unsettled))
        db.execute(delete(silence).where(silence.c.is_over, silence.c.expires_at < before))


def prune_loads(before: datetime, term: lease.Term | None) -> None:
    age, count = _LOADS_KEPT
    later = load.alias()
    newer = select(later.c.id).where(
        later.c.series == load.c.series, later.c.moment > load.c.moment
    )
    is_outdated = newer.limit(1).offset(count).scalar_subquery().is_not(None)
    old = select(load.c.id).where(load.c.ended_at < min(before, now() - age), is_outdated)
    with engine().connect() as db:
        found = db.execute(old).scalars().all()
    for some in batches(found, BOUND_VALUES):
        with lease.writing(term) as db:
            db.execute(delete(load).where(load.c.id.in_(some)))
