"""Hands letters to the transport, and records what it did with them."""

import logging
from collections.abc import Iterable
from datetime import datetime
from functools import partial
from typing import NamedTuple

from sqlalchemy import select, update

from ...host.runtime.mail import Letter, transport
from ...host.secrets import describe
from ...journal import lease, records
from ...journal.schema import item as stored
from ...model.events import now
from ...model.notices import MAIL, PENDING, REFUSED, TO_SEND, Notice
from ...plumbing.deadline import within
from ..outbox import hold_lease, record
from .refusals import EVERYONE, Refusal, refusal_of, state_after

log = logging.getLogger(__name__)

_SEND_SECONDS = 90
_IS_MAIL = stored.c.sink == MAIL


class Parcel(NamedTuple):
    letter: Letter
    notice: Notice


class _TurnedAway(NamedTuple):
    parcel: Parcel
    error: Exception
    refusal: Refusal
    at: datetime


def check_transport() -> str:
    way = transport()
    within(_SEND_SECONDS, way.check)
    return way.description


class Post:
    def __init__(self, term: lease.Term | None) -> None:
        self._term = term

    def send(self, parcels: Iterable[Parcel]) -> bool:
        """Returns whether any was sent, and raises if the transport is down."""
        turned_away, in_a_row, sent = [], 0, False
        for parcel in parcels:
            if failure := self._send(parcel):
                turned_away.append(failure)
            in_a_row, sent = in_a_row + 1 if failure else 0, sent or not failure
            if in_a_row == EVERYONE:
                break
        if turned_away:
            self._judge(turned_away)
        return sent

    def _send(self, parcel: Parcel) -> _TurnedAway | None:
        letter, way = parcel.letter, within(_SEND_SECONDS, transport)
        hold_lease(self._term)
        try:
            within(_SEND_SECONDS, partial(way.send, letter))
        except Exception as error:
            if refusal := refusal_of(error, letter.to, by_backend=way.is_backend):
                return _TurnedAway(parcel, error, refusal, now())
            raise
        record(self._term, parcel.notice, letter.headers["Message-ID"], letter.subject)
        return None

    def _judge(self, turned_away: list[_TurnedAway]) -> None:
        outage = None
        with lease.writing(self._term) as db:
            sent_at = select(stored.c.sent_at).where(_IS_MAIL, stored.c.sent_at.is_not(None))
            delivered_at = db.scalar(sent_at.order_by(stored.c.sent_at.desc()).limit(1))
            tried_at = stored.c.tried_at
            since = tried_at > delivered_at if delivered_at else tried_at.is_not(None)
            unserved = _IS_MAIL & stored.c.state.in_((*TO_SEND, REFUSED)) & since
            recipients = set(db.execute(select(stored.c.recipient).where(unserved)).scalars())
            recipients |= {one.parcel.letter.to for one in turned_away}
            for (letter, notice), error, refusal, at in turned_away:
                state = state_after(notice.items, refusal, delivered_at, len(recipients), at)
                reason = f"{letter.to}: {describe(error)}"
                records.change(db, notice.items, state=state, tried_at=at, reason=reason)
                if state == PENDING:
                    outage = error
                elif state != notice.items[0].state:
                    log.error("The mail server did not take the mail to %s", reason)
            if outage and len(recipients) >= EVERYONE:  # those just before were not at fault either
                mistaken = update(stored).where(unserved, stored.c.state == REFUSED)
                db.execute(mistaken.values(state=PENDING))
        if outage:
            raise outage
