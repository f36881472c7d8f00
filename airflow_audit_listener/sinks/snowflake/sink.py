"""Rows to Snowflake: streamed, if that is on and they are surely new, and otherwise merged."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import takewhile

from ...host.database import engine
from ...host.secrets import describe
from ...journal import cursors, lease, seals
from ...model.events import Event, now
from ...model.seals import Row, Sealing, row_of
from ...model.settings import Settings
from ...plumbing.batching import grouped
from ..base import Receipt, Refused, Sink, sift
from . import NAME, records
from .merging import merge, merge_events
from .session import Session
from .snowpipe import StreamingError
from .stored import StoredTable
from .streaming import Progress, Streamer
from .tables import Warehouse

log = logging.getLogger(__name__)

OWED = "Some data waits or is left out until an owner of the tables runs:"
_TO_MEND = "`airflow-audit verify` shows which, and `flush --replay` sends them again."
_POLL_SECONDS = 0.5  # for a commit


class SnowflakeSink(Sink):
    name = NAME
    remedy = (
        "Check the connection and the grants in sql/setup.sql; streaming uses the user's default "
        "role. With no right to create tables, have an owner run what `airflow-audit schema` "
        "prints."
    )
    is_archive = True
    page_size = 2000

    def __init__(self, settings: Settings, term: lease.Term | None = None) -> None:
        settings.require(
            "snowflake_conn_id", "snowflake_table", "snowflake_ingest", "snowflake_flush_interval"
        )
        super().__init__(settings, term)
        assert settings.snowflake_conn_id
        self.warehouse = Warehouse(settings.snowflake_table)
        self.session = Session(settings.snowflake_conn_id, self.warehouse)
        self.owed: list[str] = []  # statements that the tables' owner has to run
        self._tables: dict[str, StoredTable] = {}  # once they are prepared
        self._prepared_at = 0.0
        self._streamer: Streamer | None = None
        self._is_streaming = settings.snowflake_ingest == "streaming"
        self.flush_interval = 0 if self._is_streaming else settings.snowflake_flush_interval

    @classmethod
    def is_configured(cls, settings: Settings) -> bool:
        return bool(settings.snowflake_conn_id)

    def back_off_limit(self, error: BaseException) -> float:
        if isinstance(error, StreamingError):
            return super().back_off_limit(error)
        # A failing statement wakes the warehouse too, and failed logins lock the user.
        return min(max(self.settings.snowflake_flush_interval, 5), 900)

    def deliver(self, events: Sequence[Event]) -> Receipt:
        with self._prepared():
            sealing = self._sealing()
            in_flight, committed = self._stream(events, sealing)
            events = list(takewhile(lambda event: event.audit_id not in in_flight, events))
            landed, refused, rest = {}, {}, []
            for event in events:
                if event.table not in self._tables:
                    refused[event.seq] = cursors.NO_TABLE
                elif event.audit_id not in committed:
                    rest.append(event)
                elif fault := committed[event.audit_id]:
                    refused[event.seq] = f"{fault} {_TO_MEND}"
                else:
                    landed[event.seq] = self._tables[event.table].fitted(event)
            receipt = Receipt(bool(landed), refused)
            for key, own in grouped(rest, lambda event: event.table).items():
                receipt |= self._merge(self._tables[key], own, sealing, landed)
        if not events:
            time.sleep(_POLL_SECONDS)
        return receipt._replace(landed=landed, settled=len(events))

    def send_due(self, *, hurried: bool) -> Receipt:
        with engine().connect() as db:
            is_due = hurried or seals.is_due(db)
        if is_due:
            with lease.writing(self.term) as db:
                seals.close(db)
        if hurried and self.owed:
            self.prepare_tables()
        sent = [self._send_records(key, wait=hurried) for key in records.TABLES]
        return Receipt(any(one.sent for one in sent), again_in=min(one.again_in for one in sent))

    def check(self) -> str:
        self.prepare_tables()
        if self._streamer:
            self._streamer.check()
        for table in self._tables.values():
            self.session.execute(table.merge, "[]", now().isoformat())
        if self.owed:
            raise Warning(f"{OWED} {'; '.join(self.owed)};")
        can = "can stream" if self._streamer else "can write"
        return f"{can} to {self.warehouse.table_name} through connection {self.session.conn_id}"

    def close(self) -> None:
        """Each flush logs in afresh, so that no session expires between flushes."""
        self.session.close()

    def prepare_tables(self) -> None:
        self._tables = {}
        (found, self.owed), ours = self.session.prepare(), self.warehouse.tables
        tables = {key: StoredTable(self.session, ours[key], found[key]) for key in found}
        streamer = Streamer(self.settings, self.term, self.session, tables)
        if self.term:
            if not self._is_streaming:
                streamer.end()
            with lease.writing(self.term) as db:
                cursors.note_owed(db, self.name, self.owed)
                if "changes" in found:
                    cursors.release_waiting(db)
        self._tables, self._prepared_at = tables, time.monotonic()
        self._streamer = streamer if self._is_streaming else None

    @contextmanager
    def _prepared(self) -> Iterator[None]:
        is_old = time.monotonic() - self._prepared_at >= self.settings.snowflake_flush_interval
        if not self._tables or (self.owed and is_old and not self.session.connection):
            self.prepare_tables()
        try:
            yield
        except Exception as error:
            if not isinstance(error, StreamingError) or error.status_code == 404:
                self._tables = {}  # someone may have dropped a table or changed a column
            raise

    def _sealing(self) -> Sealing:
        """Before the first sealed row, note how far the rows that are there reach."""
        with engine().connect() as db:
            sealing = seals.sealing(db, seals.latest(db), self.name)
        if sealing.unsealed is not None:
            return sealing
        unsealed: dict[str, list[int]] = {}
        for table in self._tables.values():
            for deployment, *times in table.latest_times():
                unsealed[deployment] = list(map(max, times, unsealed.get(deployment, times)))
        with lease.writing(self.term) as db:
            seals.begin(db, self.name, unsealed)
        return sealing._replace(unsealed=unsealed)

    def _stream(self, events: Sequence[Event], sealing: Sealing) -> Progress:
        progress = Progress(set(), {})
        if not self._streamer:
            return progress
        # These were offered before, or are of a past that an earlier journal may have delivered.
        repeats = {e.audit_id for e in events if e.seq <= sealing.last_seq or e.historic}
        for key, own in grouped(events, lambda event: event.table).items():
            if table := self._tables.get(key):
                more = self._streamer.write(key, [row_of(table.fitted(e)) for e in own], repeats)
                progress.in_flight.update(more.in_flight)
                progress.committed.update(more.committed)
        return progress

    def _merge(
        self, table: StoredTable, events: list[Event], sealing: Sealing, landed: dict[int, Event]
    ) -> Receipt:
        try:
            return sift(events, partial(merge_events, table, sealing, landed))
        except Refused as refusal:
            if not self._streamer:
                raise
            # Raising it would have later events offered out of turn, and streamed twice.
            return Receipt(refused={event.seq: describe(refusal) for event in events})

    def _send_records(self, key: str, *, wait: bool) -> Receipt:
        if self._tables and key not in self._tables:
            return Receipt()
        with engine().connect() as db:
            rows, unchanged = records.unarchived(db, key)
        landed = self._write_records(key, rows, wait=wait) if rows else []
        if landed or unchanged:
            with lease.writing(self.term) as db:
                records.mark_archived(db, key, landed + unchanged)
        return Receipt(bool(landed), again_in=math.inf if landed == rows else _POLL_SECONDS)

    def _write_records(self, key: str, rows: list[Row], *, wait: bool) -> list[Row]:
        """Returns those that have landed. They cannot be set aside, so dropped ones are merged."""
        with self._prepared():
            if key not in self._tables:
                return []
            self._sealing()
            progress = Progress(set(), {})
            if self._streamer:
                while (progress := self._streamer.write(key, rows)).in_flight and wait:
                    time.sleep(_POLL_SECONDS)
            rows = [row for row in rows if row["audit_id"] not in progress.in_flight]
            for fault in set(filter(None, progress.committed.values())):
                log.error("Rows of %s are merged instead. %s", self._tables[key].table.name, fault)
            whole = {one for one, fault in progress.committed.items() if not fault}
            if rest := [row for row in rows if row["audit_id"] not in whole]:
                merge(self._tables[key], rest)
            return rows
