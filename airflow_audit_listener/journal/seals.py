"""Keeps the seals. Call what writes inside `lease.writing`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import func, select, update
from sqlalchemy.engine import Connection

from ..model.events import Event, now
from ..model.seals import Period, Seal, Sealing, Tallies, Tally, day_of, plain, row_of
from . import cursors, lease, records, schema

INTERVAL = timedelta(hours=6)
IS_CLOSED = schema.seal.c.digest.is_not(None)


def latest(db: Connection, *where: Any) -> Seal | None:
    number = select(func.max(schema.seal.c.id)).where(*where)
    return next(iter(records.read(db, Seal, schema.seal.c.id == db.scalar(number))), None)


def sealing(db: Connection, newest: Seal | None, archive: str) -> Sealing:
    state = lease.read(db)
    if (first_seq := state.first_sealed_seq) is None:
        cursor = cursors.read_all(db).get(archive)
        first_seq = (cursor.acked_seq if cursor else 0) + 1
    last_seq = newest.last_seq if newest else first_seq - 1
    return Sealing(state.secret, first_seq, last_seq, state.unsealed)


def begin(db: Connection, archive: str, unsealed: Mapping[str, list[int]]) -> None:
    first_seq = sealing(db, None, archive).first_seq
    db.execute(update(schema.lease).values(first_sealed_seq=first_seq, unsealed=unsealed))


def period_of(event: Event) -> Period:
    return Period(event.table, day_of(event.event_time), event.deployment)


def tally(db: Connection, archive: str, page: Sequence[Event], landed: Mapping[int, Event]) -> None:
    """Count each row once, in the transaction that acknowledges it.

    `landed` has, by `seq`, the events that are now rows, in the form that they took.
    """
    known = sealing(db, latest(db), archive)
    more: Tallies = defaultdict(Tally)
    for event in (event for event in page if not known.covers(event)):
        if row := landed.get(event.seq):
            period = period_of(row)
            more[period] = more[period].plus(Tally.of(known.secret, plain(row_of(row))))
        by_seq = event.seq > known.last_seq  # whether its number will say that it is tallied
        if bool(row) != by_seq or (row and (row.digits or row.audit_id != event.audit_id)):
            values = {"audit_id": row.audit_id, "digits": row.digits} if row else {}
            noted = update(schema.event).filter_by(seq=event.seq)
            db.execute(noted.values(is_tallied=bool(row), **values))
    if more or page[-1].seq > known.last_seq:
        amend(db, page[-1].deployment, more, max(page[-1].seq, known.last_seq))


def amend(db: Connection, deployment: str, more: Tallies, last_seq: int) -> None:
    seal = latest(db)
    if not seal or seal.digest:
        number, previous = (seal.id + 1, seal.digest) if seal else (1, None)
        seal = Seal(id=number, deployment=deployment, last_seq=0, previous=previous)
    seal.last_seq = last_seq
    seal.add(more)
    records.save(db, [seal])


def is_due(db: Connection) -> bool:
    closed, newest = latest(db, IS_CLOSED), latest(db)
    is_recent = closed and closed.sealed_at and now() - closed.sealed_at < INTERVAL
    return bool(newest and not newest.digest and not is_recent)


def close(db: Connection) -> None:
    if (seal := latest(db)) and not seal.digest:
        seal.sealed_at = now()
        seal.digest = seal.due_digest()
        records.save(db, [seal])
