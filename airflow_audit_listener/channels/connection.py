"""Sends notices through one Airflow connection, on the channel that its type picks."""

import logging
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from ..host.database import engine
from ..host.runtime import connections
from ..journal import cursors, lease, records
from ..model import ids
from ..model.events import now
from ..model.notices import REFUSED, TO_CONNECTION, Notice
from ..model.settings import Settings
from ..plumbing.deadline import within
from ..sinks.base import Busy, Refused
from . import message
from .http import BadConnection, Body, Webhook, encoded
from .outbox import Outbox, hold_lease, record
from .pagerduty import PagerDuty
from .slack import Slack
from .teams import Teams
from .webhook import Json

log = logging.getLogger(__name__)

_LOOK_UP_SECONDS = 60
_FORMATS = {"json": Json, "teams": Teams}


def _http(connection: Any) -> Webhook:
    extra = {name.lower(): value for name, value in connection.extra_dejson.items()}
    if not (channel := _FORMATS.get(str(extra.get("format", "json")).strip().lower())):
        raise BadConnection(f"its extra 'format' must be {' or '.join(_FORMATS)}")
    return channel(connection)


_CHANNELS: dict[str, Callable[[Any], Webhook]] = {
    "slackwebhook": Slack,
    "pagerduty_events": PagerDuty,
    "http": _http,
    "https": _http,  # as a connection's URI gives it
}


class ConnectionSink(Outbox):
    """The registry names a subclass for each connection."""

    remedy = "Mend or add the connection, or mend the route that names it. Its notices wait."

    def __init__(self, settings: Settings, term: lease.Term | None = None) -> None:
        super().__init__(settings, term)
        self._conn_id = self.name.removeprefix(TO_CONNECTION)
        self._is_checked = False
        self._free_at = 0.0
        self._taken: set[str] = set()  # the requests of a notice that was cut short

    def check(self) -> str:
        return f"a connection to {self._channel().service}; nothing was sent to test it"

    def send(self, notices: Sequence[Notice]) -> bool:
        if self._is_checked and not notices:
            return False
        channel, self._is_checked = self._channel(), True
        return any([self._send(channel, notice) for notice in notices])  # noqa: C419

    def _channel(self) -> Webhook:
        try:
            connection = within(_LOOK_UP_SECONDS, partial(connections.find, self._conn_id))
            if not connection:
                raise BadConnection("Airflow has none of that id")
            if not (channel := _CHANNELS.get(str(connection.conn_type).lower())):
                raise BadConnection("its type must be slackwebhook, pagerduty_events or http")
            return channel(connection)
        except Exception as error:  # its text could quote the connection
            why = (
                error
                if isinstance(error, BadConnection)
                else f"unreadable ({type(error).__name__})"
            )
            routes = ", ".join(str(one) for one in self.settings.routes if self._conn_id in one.to)
            raise BadConnection(f"{self._conn_id}, in {routes or 'no route'}: {why}") from None

    def _send(self, channel: Webhook, notice: Notice) -> bool:
        with engine().connect() as db:
            not_before = cursors.read_all(db)[self.name].not_before
            if not_before and not_before > now():
                wait = (not_before - now()).total_seconds()
                raise Busy(f"{channel.service} has asked us to wait", wait)
            said = message.read(db, notice, self.settings.deployment)
        try:
            for number, body in enumerate(channel.bodies(said), 1):
                self._post(channel, body, f"{said.content.id}-{number}")
        except Refused as refusal:
            log.error("A notice to %s was set aside: %s", self._conn_id, refusal)
            with lease.writing(self.term) as db:
                records.change(db, notice.items, state=REFUSED, tried_at=now(), reason=str(refusal))
            return False
        except Busy as busy:  # stored, so that neither `flush` nor a new leader cuts it short
            with lease.writing(self.term) as db:
                cursors.change(db, self.name, not_before=now() + timedelta(seconds=busy.seconds))
            raise
        record(self.term, notice, said.content.id, said.content.title)
        self._taken.clear()
        return True

    def _post(self, channel: Webhook, body: Body, request_id: str) -> None:
        if (digest := ids.digest(encoded(body).hex())) in self._taken:
            return
        time.sleep(max(0, self._free_at - time.monotonic()))
        hold_lease(self.term)
        try:
            channel.post(body, request_id)
        finally:
            self._free_at = time.monotonic() + channel.pause
        self._taken.add(digest)
