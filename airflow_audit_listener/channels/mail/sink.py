"""Makes letters of notices, with the tails of their logs."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from sqlalchemy.engine import Connection

from ...host.database import engine
from ...host.runtime import logs
from ...journal import lease, records
from ...journal.schema import item
from ...model.events import Event
from ...model.notices import MAIL, RUN, STATE_ONCE_SENT, Item, Notice, Thread
from ...model.routes import FAILED
from ...model.settings import Settings
from ...plumbing.batching import batches
from .. import content, digest
from ..digest import MAX_CAUSES
from ..outbox import Outbox, threads_of
from . import render
from .post import Parcel, Post, check_transport

_LETTERS_AT_ONCE = 25
_NEVER = datetime.fromtimestamp(0, UTC)


class MailSink(Outbox):
    name = MAIL
    remedy = "Check the smtp_default connection, the [smtp] section or [email] email_backend."
    carries_mail = True

    def __init__(self, settings: Settings, term: lease.Term | None = None) -> None:
        super().__init__(settings, term)
        self._tails: dict[tuple[str, logs.Place], logs.Tail] = {}  # by pass, while its mail is due

    def send(self, notices: Sequence[Notice]) -> bool:
        """What was turned away before goes last, so that it holds up no one else."""
        passes = {notice.items[0].pass_id for notice in notices}
        self._tails = {key: tail for key, tail in self._tails.items() if key[0] in passes}
        in_order = sorted(notices, key=lambda notice: notice.items[0].tried_at or _NEVER)
        parcels = (
            one for some in batches(in_order, _LETTERS_AT_ONCE) for one in self._parcels(some)
        )
        return Post(self.term).send(parcels)

    def check(self) -> str:
        return check_transport()

    def _parcels(self, notices: Sequence[Notice]) -> Iterator[Parcel]:
        with engine().connect() as db:
            contents = [(content.read(db, notice), _answered(db, notice)) for notice in notices]
            digests = (one.digest for one, _ in contents if one.digest)
            causes = [cause for one in digests for cause in one.causes[:MAX_CAUSES]]
            for cause in causes:
                digest.add_history(db, cause)
        keys = [_log_of(cause.first) for cause in causes]
        unread = {key for key in keys if key and key not in self._tails}
        read = logs.read_tails(list({place for _, place in unread}))
        self._tails |= {key: read[key[1]] for key in unread}
        for cause, key in zip(causes, keys, strict=True):
            cause.tail = self._tails[key] if key else None
        for one, earlier in contents:
            deployment = (one.digest.run if one.digest else self.settings).deployment
            yield Parcel(render.letter(one, deployment, earlier), one.notice)


def _log_of(event: Event) -> tuple[str, logs.Place] | None:
    place = logs.Place(*(getattr(event, name) for name in logs.Place._fields))
    return (event.pass_id, place) if event.started_at and not event.is_run else None


def _answered(db: Connection, notice: Notice) -> Item | Thread | None:
    """A follow-up answers the first letter about its pass, and others that about their incident."""
    lead = notice.items[0]
    if lead.form != RUN or lead.kind != FAILED:
        thread = threads_of(db, notice).get(lead.topics[0])
        return thread if thread and thread.is_open else None
    same = [
        item.c[name] == getattr(lead, name) for name in ("run_key", "pass_id", "recipient", "form")
    ]
    sent = records.read(db, Item, *same, item.c.state == STATE_ONCE_SENT[RUN], limit=1)
    return sent[0] if sent and notice.form == RUN else None
