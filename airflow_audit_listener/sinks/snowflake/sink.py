"""Rows to Snowflake, by an insert-only MERGE that is harmless to repeat."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from ...host.database import engine
from ...journal import cursors, lease, seals
from ...model import ids
from ...model.events import Event, now
from ...model.seals import EPOCH, MICROSECOND, Row, Sealing, row_of
from ...model.settings import Settings
from ...plumbing.batching import batches, grouped
from ..base import Receipt, Refused, Sink, sift
from . import records
from .session import Session
from .stored import Stored, StoredTable
from .tables import Warehouse

OWED = "Some data waits or is left out until an owner of the tables runs:"
_MAX_BYTES = 800_000  # Snowflake cannot retry a statement of over 1 MB
_DATA_ERRORS = range(100_000, 101_000)  # SQLSTATE 22000 also stands for spent credits or grants
# The bound spares MERGE a scan of all history. It has slack because a backfill can see a later
# start time than the courier did: Airflow resets it on each poke of a sensor.
_LOOK_BACK = timedelta(days=31)
_PRECISION = timedelta(seconds=1)  # of a hand-made column, at worst


class SnowflakeSink(Sink):
    name = "snowflake"
    remedy = (
        "Check the connection and the grants in sql/setup.sql. With no right to create "
        "tables, have an owner run what `airflow-audit schema` prints."
    )
    is_archive = True
    page_size = 2000

    def __init__(self, settings: Settings, term: lease.Term | None = None) -> None:
        settings.require("snowflake_conn_id", "snowflake_table", "snowflake_flush_interval")
        super().__init__(settings, term)
        assert settings.snowflake_conn_id
        self.warehouse = Warehouse(settings.snowflake_table)
        self.session = Session(settings.snowflake_conn_id, self.warehouse)
        self._tables: dict[str, StoredTable] = {}  # once they are prepared
        self.owed: list[str] = []  # statements that the tables' owner has to run
        self.flush_interval = settings.snowflake_flush_interval
        # A failing statement wakes the warehouse too, and failed logins lock the user.
        self.longest_back_off = min(max(self.flush_interval, 5), 900)

    @classmethod
    def is_configured(cls, settings: Settings) -> bool:
        return bool(settings.snowflake_conn_id)

    def deliver(self, events: Sequence[Event]) -> Receipt:
        landed: dict[int, Event] = {}
        receipt = Receipt()
        with self._prepared():
            sealing = self._sealing()
            for key, own in grouped(events, lambda event: event.table).items():
                if table := self._tables.get(key):
                    receipt |= sift(own, partial(self._write, table, sealing, landed))
                else:
                    receipt |= Receipt(refused={event.seq: cursors.NO_TABLE for event in own})
        return receipt._replace(landed=landed)

    def send_due(self, *, hurried: bool) -> Receipt:
        with engine().connect() as db:
            is_due = hurried or seals.is_due(db)
        if is_due:
            with lease.writing(self.term) as db:
                seals.close(db)
        if hurried and self.owed:
            self.prepare_tables()
        sent = False
        for key in records.TABLES:
            sent |= self._send_records(key)
        return Receipt(sent)

    def check(self) -> str:
        self.prepare_tables()
        for table in self._tables.values():
            self.session.execute(table.merge, "[]", now().isoformat())
        if self.owed:
            raise Warning(f"{OWED} {'; '.join(self.owed)};")
        conn_id = self.settings.snowflake_conn_id
        return f"can write to {self.warehouse.table_name} through connection {conn_id}"

    def close(self) -> None:
        """Each flush logs in afresh, so that no session expires between flushes."""
        self.session.close()

    def prepare_tables(self) -> None:
        (found, self.owed), tables = self.session.prepare(), self.warehouse.tables
        self._tables = {key: StoredTable(self.session, tables[key], found[key]) for key in found}
        if self.term:
            with lease.writing(self.term) as db:
                cursors.change(db, self.name, owed="\n".join(self.owed) or None)
                if "changes" in found:
                    cursors.release_waiting(db)

    @contextmanager
    def _prepared(self) -> Iterator[None]:
        if not self._tables or (self.owed and not self.session.connection):
            self.prepare_tables()
        try:
            yield
        except Exception:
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

    def _send_records(self, key: str) -> bool:
        sent = False
        while not self._tables or key in self._tables:
            with engine().connect() as db:
                rows = records.unarchived(db, key, self.page_size)
            if not rows:
                break
            with self._prepared():
                if key not in self._tables:
                    break
                self._sealing()
                self._merge(self._tables[key], rows)
            with lease.writing(self.term) as db:
                records.mark_archived(db, key, rows)
            sent = True
            if len(rows) < self.page_size:  # what has changed since waits for the next flush
                break
        return sent

    def _write(
        self,
        table: StoredTable,
        sealing: Sealing,
        landed: dict[int, Event],
        events: Sequence[Event],
    ) -> None:
        """Adds to `landed` those that are now rows."""
        # One that is sealed is sent again just as it was.
        fitted = [event if sealing.covers(event) else table.fitted(event) for event in events]
        rows = list(map(row_of, fitted))
        if self._merge(table, rows) == len(rows):
            landed |= {event.seq: event for event in fitted}
            return
        there = table.look_up((event.audit_id for event in events), _earliest(rows))
        reruns = []
        for event in (event for event in events if not sealing.covers(event)):
            copies = there[event.audit_id]
            if copies and (own := table.as_landed(event, copies[0], sealing)):
                landed[event.seq] = own
            elif _is_rerun(event, copies):
                reruns.append(
                    replace(event, audit_id=ids.rerun_id(event.audit_id, event.event_time))
                )
        if reruns:
            self._write(table, sealing, landed, reruns)

    def _merge(self, table: StoredTable, rows: Sequence[Row]) -> int:
        """Returns the number of rows that were new."""
        texts = (json.dumps(row, default=datetime.isoformat, separators=(",", ":")) for row in rows)
        since = _earliest(rows).isoformat()
        try:
            return sum(
                self.session.execute(table.merge, f"[{','.join(batch)}]", since)[0][0]
                for batch in batches(texts, _MAX_BYTES, len)
            )
        except Exception as error:
            if getattr(error, "errno", None) in _DATA_ERRORS:
                raise Refused(str(error)) from None
            raise


def _is_rerun(event: Event, copies: Sequence[Stored]) -> bool:
    """Its id belongs to an earlier row, so it needs one of its own.

    A restore of Airflow's database takes the journal back too, so only Snowflake can tell.
    """
    times = [EPOCH + copy.row.get("event_time", 0) * MICROSECOND for copy in copies]
    return bool(times) and not event.historic and max(times) + _PRECISION < event.event_time


def _earliest(rows: Sequence[Row]) -> datetime:
    earliest: datetime = min(row["event_time"] for row in rows)
    return earliest - _LOOK_BACK
