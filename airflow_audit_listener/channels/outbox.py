"""What every channel does: ask `plan` what to tell, and record what it has told."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import exists, func, select
from sqlalchemy.engine import Connection

from ..host.database import engine
from ..incidents import plan
from ..incidents.sink import IncidentSink
from ..incidents.triage import Ledger, Moment
from ..journal import cursors, lease, records
from ..journal.schema import event, item, silence, thread
from ..model.events import now
from ..model.incidents import Silence
from ..model.notices import RUN, STATE_ONCE_SENT, TO_SEND, Item, Notice, Thread
from ..plumbing.batching import grouped
from ..sinks.base import Receipt, Sink

_LATE = timedelta(minutes=2)
_LONGEST_CATCH_UP = timedelta(minutes=30)
_FORMS = {state: form for form, state in STATE_ONCE_SENT.items()}


class Outbox(Sink):
    reads_events = False

    @abstractmethod
    def send(self, notices: Sequence[Notice]) -> bool:
        """Call `record` for each that is taken. Returns whether any was."""

    def send_due(self, *, hurried: bool) -> Receipt:
        unsent, began = (item.c.sink == self.name) & item.c.state.in_(TO_SEND), now()
        with engine().connect() as db:
            is_any_due = db.scalar(select(exists().where(unsent, item.c.due_at <= began)))
        decisions = self._decide(hurried=hurried) if is_any_due else []
        sent = self.send([notice for one in decisions for notice in one.notices])
        with engine().connect() as db:
            later = db.scalar(select(func.min(item.c.due_at)).where(unsent, item.c.due_at > began))
        times = filter(None, [later, *(one.again_at for one in decisions)])
        waits = ((time - now()).total_seconds() for time in times)
        return Receipt(sent, again_in=min(waits, default=math.inf))

    def _decide(self, *, hurried: bool) -> list[plan.Decision]:
        with lease.writing(self.term) as db:  # `incidents` leaves an item alone once it is due
            at = now()
            # What fell due before this term did so while nobody was leading.
            late_before = max(at - _LATE, self.term.began_at) if self.term else at - _LATE
            silences = records.read(db, Silence, ~silence.c.is_over)
            is_catching_up = self._is_catching_up(db, late_before)
            moment = Moment(at, self.settings, silences, late_before, is_catching_up, hurried)
            decisions = [plan.decide(ledger, moment) for ledger in self._ledgers(db, at)]
            records.save(db, [changed for one in decisions for changed in one.changed])
        return decisions

    def _ledgers(self, db: Connection, at: datetime) -> list[Ledger]:
        unsent = (item.c.sink == self.name, item.c.state.in_(TO_SEND))
        due = records.read(db, Item, *unsent, item.c.due_at <= at)
        waits = (item.c.form != RUN, item.c.due_at.is_(None) | (item.c.due_at > at))
        waiting = records.among(db, Item, "dag_id", (one.dag_id for one in due), *unsent, *waits)
        topics = {topic for one in (*due, *waiting) for topic in one.topics}
        incidents = records.latest_incidents(db, topics)
        threads = grouped(records.among(db, Thread, "topic", topics), lambda one: one.recipient)
        sent = select(item.c.recipient, item.c.state, item.c.sent_at).distinct()
        sent = sent.where(item.c.sink == self.name, item.c.sent_at > at - plan.STORM_WINDOW)
        recent = grouped(db.execute(sent), lambda row: row.recipient)
        items = grouped(
            sorted(due + waiting, key=lambda one: one.id or 0), lambda one: one.recipient
        )
        return [
            Ledger(
                items[to],
                {one.topic: one for one in threads[to]},
                incidents,
                [(_FORMS[row.state], row.sent_at) for row in recent[to] if row.state in _FORMS],
            )
            for to in dict.fromkeys(one.recipient for one in due)
        ]

    def _is_catching_up(self, db: Connection, late_before: datetime) -> bool:
        if not self.term or now() - self.term.began_at > _LONGEST_CATCH_UP:
            return False
        state = lease.read(db)
        if not state.last_error and (state.swept_at is None or state.swept_at < late_before):
            return True
        unseen = event.c.seq > cursors.read_all(db)[IncidentSink.name].acked_seq
        return bool(db.scalar(select(exists().where(unseen, event.c.event_time < late_before))))


def threads_of(db: Connection, notice: Notice) -> dict[str, Thread]:
    theirs = thread.c.recipient == notice.recipient
    return {one.topic: one for one in records.among(db, Thread, "topic", notice.incidents, theirs)}


def hold_lease(term: lease.Term | None) -> None:
    """A deposed leader must not send, and one that is about to must not be deposed."""
    with lease.writing(term, heartbeat_at=now()):
        pass


def record(term: lease.Term | None, notice: Notice, message_id: str, subject: str) -> None:
    with lease.writing(term) as db:
        sent = {"state": STATE_ONCE_SENT[notice.form], "sent_at": now(), "reason": None}
        records.change(db, notice.items, message_id=message_id, subject=subject, **sent)
        threads = plan.threads_after(notice, threads_of(db, notice))
        for one in threads:
            if notice.form == RUN or not one.message_id:
                one.message_id, one.subject = message_id, subject
        records.save(db, threads)
