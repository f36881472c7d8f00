"""The mail that is owed, and what became of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import insert, select, update
from sqlalchemy.engine import Connection

from ..plumbing.batching import BOUND_VALUES, batches
from .schema import mail

PENDING = "pending"
HELD = "held"  # for a roll-up
DEFERRED = "deferred"  # turned away for now, by a server that takes other mail
PAUSED = "paused"  # for an address in `email_to` that cannot be read
REFUSED = "refused"
SENT, ROLLED_UP, SUMMARISED = "sent", "rolled_up", "summarised"
DROPPED = "dropped"

TO_SEND = (PENDING, HELD, DEFERRED)
DELIVERED = (SENT, ROLLED_UP, SUMMARISED)
SETTLED = (*DELIVERED, DROPPED)


@dataclass
class Mail:
    """Tells one recipient of a run's events from `first_seq` to `last_seq`."""

    recipient: str
    run_key: str
    pass_id: str
    first_seq: int
    last_seq: int
    id: int | None = None
    state: str = PENDING
    due_at: datetime | None = None  # None: when the run ends
    tried_at: datetime | None = None
    sent_at: datetime | None = None
    message_id: str | None = None
    subject: str | None = None
    reason: str | None = None


def read(db: Connection, *where: Any) -> list[Mail]:
    rows = db.execute(select(mail).where(*where).order_by(mail.c.id))
    return [Mail(**row) for row in rows.mappings()]


def save(db: Connection, one: Mail) -> None:
    values = {name: value for name, value in vars(one).items() if name != "id"}
    db.execute((update(mail).filter_by(id=one.id) if one.id else insert(mail)).values(values))


def change(db: Connection, these: Iterable[Mail], **values: object) -> None:
    for ids in batches((one.id for one in these), BOUND_VALUES):
        db.execute(update(mail).where(mail.c.id.in_(ids)).values(values))


def last_delivered_at(db: Connection) -> datetime | None:
    sent = select(mail.c.sent_at).where(mail.c.sent_at.is_not(None), mail.c.state.in_(DELIVERED))
    found: datetime | None = db.scalar(sent.order_by(mail.c.sent_at.desc()).limit(1))
    return found
