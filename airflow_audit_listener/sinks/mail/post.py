"""Hands letters to the transport, and records what it did with them."""

import logging
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

from sqlalchemy import select, update

from ...host.runtime.mail import Letter, transport
from ...host.secrets import describe
from ...journal import lease, mails
from ...journal.mails import Mail
from ...journal.schema import mail as stored
from ...model.events import now
from ...plumbing.deadline import within
from .refusals import EVERYONE, Refusal, refusal_of, state_after

log = logging.getLogger(__name__)

_SEND_SECONDS = 90


class Parcel(NamedTuple):
    letter: Letter
    covered: Sequence[Mail]
    state: str  # that they get once it is sent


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
        # A deposed leader must not send, and one that is about to must not be deposed.
        with lease.writing(self._term, heartbeat_at=now()):
            pass
        try:
            within(_SEND_SECONDS, partial(way.send, letter))
        except Exception as error:
            if refusal := refusal_of(error, letter.to, by_backend=way.is_backend):
                return _TurnedAway(parcel, error, refusal, now())
            raise
        sent = {"message_id": letter.headers["Message-ID"], "subject": letter.subject}
        with lease.writing(self._term) as db:
            mails.change(db, parcel.covered, state=parcel.state, sent_at=now(), reason=None, **sent)
        return None

    def _judge(self, turned_away: list[_TurnedAway]) -> None:
        outage = None
        with lease.writing(self._term) as db:
            delivered_at = mails.last_delivered_at(db)
            tried_at = stored.c.tried_at
            since = tried_at > delivered_at if delivered_at else tried_at.is_not(None)
            unserved = stored.c.state.in_((*mails.TO_SEND, mails.REFUSED)) & since
            recipients = set(db.execute(select(stored.c.recipient).where(unserved)).scalars())
            recipients |= {one.parcel.letter.to for one in turned_away}
            for (letter, covered, _), error, refusal, at in turned_away:
                state = state_after(covered[-1], refusal, delivered_at, len(recipients), at)
                reason = f"{letter.to}: {describe(error)}"
                mails.change(db, covered, state=state, tried_at=at, reason=reason)
                if state == mails.PENDING:
                    outage = error
                elif state != covered[-1].state:
                    log.error("The mail server did not take the mail to %s", reason)
            if outage and len(recipients) >= EVERYONE:  # those just before were not at fault either
                mistaken = update(stored).where(unserved, stored.c.state == mails.REFUSED)
                db.execute(mistaken.values(state=mails.PENDING))
        if outage:
            raise outage
