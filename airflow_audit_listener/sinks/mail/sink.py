"""Stores the mail that events call for, and sends it when it is due."""

import logging
import smtplib
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from sqlalchemy import func, insert, select, update
from sqlalchemy.engine import Connection

from ...batching import BOUND_VALUES, batches
from ...deadline import within
from ...events import END, Event, now
from ...host import logs
from ...host.database import engine
from ...host.mail import Letter, transport
from ...host.secrets import describe
from ...journal import lease, store
from ...journal.schema import event as journalled
from ...journal.schema import mail as mails
from ...settings import Settings
from ..base import Sink, Tended
from . import digest, plan, render
from .digest import MAX_CAUSES, Digest
from .plan import Mail

log = logging.getLogger(__name__)

_SEND_SECONDS = 90
_MAILS_AT_ONCE = 25
_RUNS_PER_ROLL_UP = 500
_HELD_POLL_SECONDS = 5


class MailSink(Sink):
    sends_on_delivery = False

    def __init__(self, settings: Settings, holder: str | None) -> None:
        self._settings = settings
        self._holder = holder
        self._deferred: dict[str, Exception] = {}

    def deliver(self, events: Sequence[Event]) -> None:
        by_run = defaultdict(list)
        for event in events:
            if plan.ends_run(event) or plan.recipients_of(event, self._settings):
                by_run[event.run_key].append(event)
        for run_key, news in by_run.items():
            with lease.writing(self._holder) as db:
                owed = _read(db, mails.c.run_key == run_key)
                if not owed and not any(plan.recipients_of(e, self._settings) for e in news):
                    continue
                ends = store.of_run(
                    db, run_key, journalled.c.task_id.is_(None), journalled.c.phase == END
                )
                for event in news:
                    ended = {end.pass_id for end in ends if end.seq < event.seq}
                    plan.take(event, owed, ended, self._settings)
                for mail in owed:
                    _save(db, mail)

    def tend(self, *, hurried: bool) -> Tended:
        to_send, roll_ups = self._dispatch()
        # Recipients who were turned away last time go last, so that they hold up no one else.
        to_send.sort(key=lambda mail: mail.recipient in self._deferred)
        self._deferred = {}
        sent = False
        for batch in batches(to_send, _MAILS_AT_ONCE):
            for one, letter in self._compose(batch):
                sent |= self._send(letter, [one], "sent")
        for due in roll_ups:
            if digests := self._digests(due[:_RUNS_PER_ROLL_UP]):
                letter, listed = render.roll_up_letter(digests, len(due))
                sent |= self._send(letter, [one.mail for one in digests[:listed]], "rolled_up")
        if self._deferred:
            raise next(iter(self._deferred.values()))
        with engine().connect() as db:
            next_due = db.scalar(
                select(func.min(mails.c.due_at)).where(mails.c.state.in_(plan.UNSENT))
            )
        if next_due is None:
            return Tended(sent)
        early = (next_due - now()).total_seconds()
        return Tended(sent, early if early > 0 else _HELD_POLL_SECONDS)

    def check(self) -> str:
        way = transport()
        within(_SEND_SECONDS, way.check)
        return way.description

    def _dispatch(self) -> tuple[list[Mail], list[Sequence[Mail]]]:
        due, recent = defaultdict(list), defaultdict(list)
        with engine().connect() as db:
            for mail in _read(db, mails.c.state.in_(plan.UNSENT), mails.c.due_at <= now()):
                due[mail.recipient].append(mail)
            for mail in _read(db, mails.c.sent_at > now() - plan.STORM_WINDOW) if due else ():
                recent[mail.recipient].append(mail)
        limit = self._settings.email_storm_limit
        decided = [plan.dispatch(owed, recent[to], limit) for to, owed in due.items()]
        if to_hold := [mail for one in decided for mail in one.hold]:
            self._mark(to_hold, state="held")
        return [m for one in decided for m in one.send], [
            one.roll_up for one in decided if one.roll_up
        ]

    def _digests(self, due: Sequence[Mail]) -> list[Digest]:
        with engine().connect() as db:
            digests = [digest.read(db, mail, self._settings) for mail in due]
        if moot := [one.mail for one in digests if not one.causes]:
            self._mark(moot, state="dropped", sent_at=now() - plan.STORM_WINDOW)
        return [one for one in digests if one.causes]

    def _compose(self, due: Sequence[Mail]) -> list[tuple[Mail, Letter]]:
        digests = self._digests(due)
        causes = [cause for one in digests for cause in one.causes[:MAX_CAUSES]]
        ran = {
            c.first.attempt_id: c.first for c in causes if c.first.started_at and not c.first.is_run
        }
        tails = logs.read_tails(list(ran.values()))
        for cause in causes:
            cause.tail = tails.get(cause.first.attempt_id)
        return [(one.mail, render.run_letter(one, _first_of_thread(one.mail))) for one in digests]

    def _send(self, letter: Letter, covered: Sequence[Mail], state: str) -> bool:
        if letter.to in self._deferred:
            return False
        with lease.writing(self._holder):  # a leader that was frozen must not send
            pass
        try:
            within(_SEND_SECONDS, partial(_send_now, letter))
        except Exception as error:
            if _is_about_the_server(error, letter):
                raise
            if _is_permanent(error, letter):
                log.error("The mail server refused the mail to %s: %s", letter.to, describe(error))
                self._mark(covered, state="refused", reason=f"{letter.to}: {describe(error)}")
            else:
                self._deferred[letter.to] = error
            return False
        message_id = letter.headers["Message-ID"]
        self._mark(
            covered, state=state, sent_at=now(), message_id=message_id, subject=letter.subject
        )
        return True

    def _mark(self, these: Sequence[Mail], **values: object) -> None:
        with lease.writing(self._holder) as db:
            for ids in batches((mail.id for mail in these), BOUND_VALUES):
                db.execute(update(mails).where(mails.c.id.in_(ids)).values(values))


def _send_now(letter: Letter) -> None:
    transport().send(letter)


def _is_about_the_server(error: Exception, letter: Letter) -> bool:
    """Then other mails would fail too. A refused login or sender is mended, not set aside."""
    own = isinstance(error, smtplib.SMTPRecipientsRefused | smtplib.SMTPDataError)
    return isinstance(error, OSError) and not (own or _is_permanent(error, letter))


def _is_permanent(error: Exception, letter: Letter) -> bool:
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        return all(code >= 500 for code, _ in error.recipients.values())
    if isinstance(error, smtplib.SMTPDataError):
        return error.smtp_code >= 500
    return isinstance(error, smtplib.SMTPNotSupportedError) and not letter.to.isascii()


def _first_of_thread(mail: Mail) -> Mail | None:
    same = [mails.c[name] == getattr(mail, name) for name in ("run_key", "pass_id", "recipient")]
    with engine().connect() as db:
        return next(iter(_read(db, *same, mails.c.state == "sent")), None)


def _read(db: Connection, *where: Any) -> list[Mail]:
    return [
        Mail(**row)
        for row in db.execute(select(mails).where(*where).order_by(mails.c.id)).mappings()
    ]


def _save(db: Connection, mail: Mail) -> None:
    values = {name: value for name, value in vars(mail).items() if name != "id"}
    db.execute(
        update(mails).filter_by(id=mail.id).values(values)
        if mail.id
        else insert(mails).values(values)
    )
