"""Drops old runs that every sink has accepted."""

from datetime import datetime

from sqlalchemy import delete, exists, func, select, update

from . import events, lease
from .mails import SETTLED
from .schema import event, mail, run, set_aside, sink

_RUNS_AT_ONCE = 100


def prune(before: datetime, term: lease.Term | None = None) -> int:
    """Drop one batch of runs and return its number of events; 0 when nothing is left to drop.

    Each run keeps its row in `audit_run`, so that it is not journalled again.
    """
    of_run = event.c.run_key == run.c.run_key
    slowest = select(func.min(sink.c.acked_seq)).where(~sink.c.unwanted).scalar_subquery()
    old = (
        select(run.c.run_key)
        .filter_by(is_open=False)
        .where(
            run.c.last_event_at < before,
            ~exists().where(of_run, event.c.seq > slowest),
            ~exists().where(of_run, event.c.seq == set_aside.c.seq),
            ~exists().where(mail.c.run_key == run.c.run_key, mail.c.state.not_in(SETTLED)),
        )
        .limit(_RUNS_AT_ONCE)
    )
    with lease.writing(term) as db:
        keys = db.execute(old).scalars().all()
        mark = update(run).where(run.c.run_key.in_(keys))
        db.execute(mark.values(pruned_until=run.c.last_event_at))
        db.execute(mark.values(last_event_at=None))
        db.execute(delete(mail).where(mail.c.run_key.in_(keys)))
        dropped = db.execute(delete(event).where(event.c.run_key.in_(keys))).rowcount
        events.resize(db, -dropped)
        return dropped
