"""Stores the mail that events call for, and sends it when it is due."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from sqlalchemy import delete, exists, select
from sqlalchemy.engine import Connection

from ... import journal
from ...host.database import engine
from ...host.runtime import logs
from ...host.runtime.mail import Letter
from ...journal import cursors, lease, mails
from ...journal.mails import Mail
from ...journal.schema import event as journalled
from ...journal.schema import mail as stored
from ...model.events import END, Event, now
from ...model.settings import Settings
from ...plumbing.batching import batches
from ..base import Receipt, Sink
from . import digest, plan, render
from .digest import MAX_CAUSES
from .post import Parcel, Post, check_transport

_MAILS_AT_ONCE = 25
_POLL_SECONDS = 2
_NEVER = datetime.fromtimestamp(0, UTC)
_LATE = timedelta(minutes=2)
_LONGEST_CATCH_UP = timedelta(minutes=30)
_ENDS_A_PASS = journalled.c.task_id.is_(None) & (journalled.c.phase == END)


class MailSink(Sink):
    name = "mail"
    remedy = "Check the smtp_default connection, the [smtp] section or [email] email_backend."
    has_outbox = True

    def __init__(self, settings: Settings, term: lease.Term | None = None) -> None:
        super().__init__(settings, term)
        self._has_resumed = False
        self._tails: dict[tuple[str, logs.Place], logs.Tail] = {}  # by pass, while its mail is due

    def deliver(self, events: Sequence[Event]) -> Receipt:
        by_run = defaultdict(list)
        for event in events:
            if plan.ends_run(event) or plan.recipients_of(event, self.settings):
                by_run[event.run_key].append(event)
        for run_key, news in by_run.items():
            with lease.writing(self.term) as db:
                owed = mails.read(db, stored.c.run_key == run_key)
                if not owed and not any(plan.recipients_of(e, self.settings) for e in news):
                    continue
                ends = journal.of_run(db, run_key, _ENDS_A_PASS)
                for event in news:
                    ended = {end.pass_id for end in ends if end.seq < event.seq}
                    plan.take(event, owed, ended, self.settings)
                for mail in owed:
                    mails.save(db, mail)
        return Receipt()

    def send_due(self, *, hurried: bool) -> Receipt:
        if not self._has_resumed:
            self._resume()
        sent = Post(self.term).send(self._parcels(self._dispatch(hurried=hurried)))
        with engine().connect() as db:
            unsent = mails.read(db, stored.c.state.in_(mails.TO_SEND))
        if not (times := list(filter(None, map(plan.next_try, unsent)))):
            return Receipt(sent)
        early = (min(times) - now()).total_seconds()
        return Receipt(sent, again_in=early if early > 0 else _POLL_SECONDS)

    def check(self) -> str:
        return check_transport()

    def _resume(self) -> None:
        """Mail that waited for `email_to` to be mended goes to the addresses that it now has."""
        if self.settings.email_to and "email_to" not in self.settings.problems:
            with lease.writing(self.term) as db:
                for paused in mails.read(db, stored.c.state == mails.PAUSED):
                    of_run = mails.read(db, stored.c.run_key == paused.run_key)
                    for mail in plan.resume(paused, of_run, self.settings):
                        mails.save(db, mail)
                db.execute(delete(stored).filter_by(state=mails.PAUSED))
        self._has_resumed = True

    def _dispatch(self, *, hurried: bool) -> list[plan.Dispatch]:
        due, recent = defaultdict(list), defaultdict(list)
        # What fell due before this term did so while nobody was leading.
        late_before = max(now() - _LATE, self.term.began_at) if self.term else now() - _LATE
        with engine().connect() as db:
            for mail in mails.read(db, stored.c.state.in_(mails.TO_SEND), stored.c.due_at <= now()):
                due[mail.recipient].append(mail)
            for mail in mails.read(db, stored.c.sent_at > now() - plan.STORM_WINDOW) if due else ():
                recent[mail.recipient].append(mail)
            more_is_late = bool(due) and self._is_catching_up(db, late_before)
        passes = {mail.pass_id for owed in due.values() for mail in owed}
        self._tails = {key: tail for key, tail in self._tails.items() if key[0] in passes}
        decided, limit = [], self.settings.email_storm_limit
        for to, owed in due.items():
            ready = [one for one in owed if hurried or (plan.next_try(one) or now()) <= now()]
            awaits_summary = more_is_late and any(plan.is_late(one, late_before) for one in ready)
            if ready and not awaits_summary:
                decided.append(plan.dispatch(ready, recent[to], limit, late_before))
        if to_hold := [mail for one in decided for mail in one.hold]:
            with lease.writing(self.term) as db:
                mails.change(db, to_hold, state=mails.HELD)
        return decided

    def _is_catching_up(self, db: Connection, late_before: datetime) -> bool:
        """Whether more late mail may be on its way, and so belongs in the same summary."""
        if not self.term or now() - self.term.began_at > _LONGEST_CATCH_UP:
            return False
        state = lease.read(db)
        if not state.last_error and (state.swept_at is None or state.swept_at < late_before):
            return True
        unseen = journalled.c.seq > cursors.read_all(db)[self.name].acked_seq
        late = journalled.c.event_time < late_before
        return bool(db.scalar(select(exists().where(unseen, late))))

    def _parcels(self, decided: list[plan.Dispatch]) -> Iterator[Parcel]:
        """What was turned away before goes last, so that it holds up no one else."""
        wanted = [([mail], mails.SENT) for one in decided for mail in one.send]
        wanted += [(list(one.roll_up), mails.ROLLED_UP) for one in decided if one.roll_up]
        wanted += [(list(one.summarise), mails.SUMMARISED) for one in decided if one.summarise]
        wanted.sort(key=lambda one: min(mail.tried_at or _NEVER for mail in one[0]))
        for batch in batches(wanted, _MAILS_AT_ONCE):
            letters = self._letters([covered[0] for covered, state in batch if state == mails.SENT])
            for covered, state in batch:
                letter = next(letters) if state == mails.SENT else self._roll_up(covered, state)
                yield Parcel(letter, covered, state)

    def _roll_up(self, covered: Sequence[Mail], state: str) -> Letter:
        with engine().connect() as db:
            lines = [digest.read(db, mail, self.settings).line for mail in covered]
        return render.roll_up_letter(covered[0].recipient, lines, is_late=state == mails.SUMMARISED)

    def _letters(self, due: Sequence[Mail]) -> Iterator[Letter]:
        with engine().connect() as db:
            digests = [digest.read(db, mail, self.settings) for mail in due]
            causes = [cause for one in digests for cause in one.causes[:MAX_CAUSES]]
            for cause in causes:
                digest.add_history(db, cause)
        keys = [_log_of(cause.first) for cause in causes]
        unread = {key for key in keys if key and key not in self._tails}
        read = logs.read_tails(list({place for _, place in unread}))
        self._tails |= {key: read[key[1]] for key in unread}
        for cause, key in zip(causes, keys, strict=True):
            cause.tail = self._tails[key] if key else None
        for one in digests:
            yield render.run_letter(one, _first_of_thread(one.mail))


def _log_of(event: Event) -> tuple[str, logs.Place] | None:
    place = logs.Place(*(getattr(event, name) for name in logs.Place._fields))
    return (event.pass_id, place) if event.started_at and not event.is_run else None


def _first_of_thread(mail: Mail) -> Mail | None:
    same = [stored.c[name] == getattr(mail, name) for name in ("run_key", "pass_id", "recipient")]
    with engine().connect() as db:
        return next(iter(mails.read(db, *same, stored.c.state == mails.SENT)), None)
