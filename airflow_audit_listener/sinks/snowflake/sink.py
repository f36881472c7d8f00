"""Rows to Snowflake, by an insert-only MERGE that is harmless to repeat."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple, TypeVar

from ...host.runtime import snowflake
from ...journal.lease import Term
from ...model import ids
from ...model.events import Event, now
from ...model.incidents import Incident
from ...model.settings import Settings
from ...plumbing.batching import batches
from ...plumbing.deadline import within
from ..base import Receipt, Refused, Sink, sift
from . import incident_rows
from .tables import Table, Warehouse

log = logging.getLogger(__name__)

_MAX_BYTES = 800_000  # Snowflake cannot retry a statement of over 1 MB
_MISSING_OBJECT = (2003, 2043)  # or one that the role may not see
DENIED = (*_MISSING_OBJECT, 3001)
_DATA_ERRORS = range(100_000, 101_000)  # SQLSTATE 22000 also stands for spent credits or grants
# The bound spares MERGE a scan of all history. It has slack because a backfill can see a later
# start time than the courier did: Airflow resets it on each poke of a sensor.
_LOOK_BACK = timedelta(days=31)
_PRECISION = timedelta(seconds=1)  # of a hand-made column, at worst

S = TypeVar("S", Event, Incident)
Row = dict[str, object]


class Landed(NamedTuple):
    status: str
    event_time: datetime


class SnowflakeSink(Sink):
    name = "snowflake"
    remedy = (
        "Check the connection and the grants in sql/setup.sql. With no right to create "
        "tables, have an owner run what `airflow-audit schema` prints."
    )
    is_archive = True
    page_size = 2000
    deadline: float = 2 * snowflake.TIMEOUT
    queue_seconds = 1800  # that a statement may wait for a shared warehouse

    def __init__(self, settings: Settings, term: Term | None = None) -> None:
        settings.require("snowflake_conn_id", "snowflake_table", "snowflake_flush_interval")
        super().__init__(settings, term)
        assert settings.snowflake_conn_id
        self._conn_id = settings.snowflake_conn_id
        self._connection: Any = None
        self._merges: dict[str, str] = {}  # by table, once it is prepared
        self._owed: list[str] = []  # statements that the tables' owner has to run
        self.warehouse = Warehouse(settings.snowflake_table)
        self._tables = (self.warehouse.attempts, self.warehouse.runs)
        self.flush_interval = settings.snowflake_flush_interval
        # A failing statement wakes the warehouse too, and failed logins lock the user.
        self.longest_back_off = min(max(self.flush_interval, 5), 900)

    @classmethod
    def is_configured(cls, settings: Settings) -> bool:
        return bool(settings.snowflake_conn_id)

    def deliver(self, events: Sequence[Event]) -> Receipt:
        if not self._merges:
            self.prepare_tables()
        try:
            attempts, runs = (
                sift([e for e in events if e.is_run == of_runs], partial(self._write, table))
                for table, of_runs in zip(self._tables, (False, True), strict=True)
            )
        except Exception:
            self._merges = {}  # someone may have dropped a table or changed a column
            raise
        return attempts | runs

    def send_due(self, *, hurried: bool) -> Receipt:
        table, sent = self.warehouse.incidents, False
        while incidents := incident_rows.unarchived(self.page_size):
            if not self._merges or (
                table.name not in self._merges and (hurried or self._connection)
            ):
                self.prepare_tables()
            if table.name not in self._merges:
                break
            try:
                self._merge(table, incidents, incident_rows.row)
            except Exception:
                self._merges = {}
                raise
            incident_rows.mark_archived(incidents, self.term)
            sent = True
            if len(incidents) < self.page_size:  # what has changed since waits for the next flush
                break
        return Receipt(sent)

    def check(self) -> str:
        self.prepare_tables()
        for merge in self._merges.values():
            self.execute(merge, "[]", now().isoformat())
        if self._owed:
            raise Warning(
                f"Some data waits or is left out until an owner runs: {'; '.join(self._owed)};"
            )
        return f"can write to {self.warehouse.table_name} through connection {self._conn_id}"

    def statuses(self, events: Sequence[Event]) -> dict[int, list[str]]:
        landed = self._look_up(self._tables, events)
        reruns = _reruns(events, landed)
        landed |= self._look_up(self._tables, reruns)
        return {e.seq: [row.status for row in landed[e.audit_id]] for e in (*events, *reruns)}

    def close(self) -> None:
        """Each flush logs in afresh, so that no session expires between flushes."""
        connection, self._connection = self._connection, None
        if connection:
            with suppress(Exception):
                within(5, lambda: connection.close(retry=False))

    def prepare_tables(self) -> None:
        """Changes only what is missing, so a role with no CREATE right works on ready tables."""
        self._owed = []
        self._merges = {table.name: table.merge(self._prepare(table)) for table in self._tables}
        incidents = self.warehouse.incidents
        try:
            self._merges[incidents.name] = incidents.merge(self._prepare(incidents))
        except Exception as error:
            # An upgrade does not stop the rows of a role that may only insert.
            if getattr(error, "errno", None) not in DENIED:
                raise
            log.warning("Incidents wait until an owner creates %s", incidents.name)
            self._owed.append(" ".join(incidents.create().split()))

    def execute(self, statement: str, *values: str) -> list[Any]:
        """Those of our statements that have values are the ones that need a warehouse."""
        if self._connection is None:
            self._connection = within(self.deadline, lambda: snowflake.connect(self._conn_id))
        queued = self.queue_seconds if values else 0
        # With no timeout of its own, a statement is cancelled after `network_timeout`.
        cursor, timeout = self._connection.cursor(), snowflake.TIMEOUT + queued
        run = partial(cursor.execute, statement, values or None, timeout=timeout)
        return within(self.deadline + queued, lambda: list(run().fetchall()))

    def _prepare(self, table: Table) -> dict[str, str]:
        """Returns the type of each column."""
        try:
            described = self.execute(f"DESCRIBE TABLE {table.name}")
        except Exception as error:
            if getattr(error, "errno", None) not in _MISSING_OBJECT:
                raise
            self._create(table)
            return table.all_columns
        # A type can come with a collation, which a cast does not take.
        types = {name.lower(): re.split(r"\s+(?![^(]*\))", kind)[0] for name, kind, *_ in described}
        for name in table.all_columns:
            if name not in types and self._add_column(table, name):
                types[name] = table.all_columns[name]
        return types

    def _add_column(self, table: Table, name: str) -> bool:
        """An upgrade does not stop the rows of a role that may only insert."""
        try:
            self.execute(statement := table.add_column(name))
        except Exception as error:
            if getattr(error, "errno", None) not in DENIED or name not in table.later_columns:
                raise
            log.warning("Rows lack a column until the table's owner runs: %s", statement)
            self._owed.append(statement)
            return False
        return True

    def _create(self, table: Table) -> None:
        try:
            self.execute(table.create())
        except Exception as error:
            if getattr(error, "errno", None) not in _MISSING_OBJECT or not self.warehouse.schema:
                raise
            self.execute(f"CREATE SCHEMA IF NOT EXISTS {self.warehouse.schema}")
            self.execute(table.create())

    def _write(self, table: Table, events: Sequence[Event]) -> None:
        try:
            if self._merge(table, events, _event_row) < len(events):
                self._merge(table, _reruns(events, self._look_up([table], events)), _event_row)
        except Exception as error:
            if getattr(error, "errno", None) in _DATA_ERRORS:
                raise Refused(str(error)) from None
            raise

    def _merge(self, table: Table, sources: Sequence[S], row: Callable[[S, Table], Row]) -> int:
        """Returns the number of rows that were new."""
        rows = (_as_json(row(source, table)) for source in sources)
        return sum(
            self.execute(self._merges[table.name], f"[{','.join(batch)}]", _earliest(sources))[0][0]
            for batch in batches(rows, _MAX_BYTES, len)
        )

    def _look_up(self, tables: Sequence[Table], events: Sequence[Event]) -> dict[str, list[Landed]]:
        landed = defaultdict(list)
        wanted = json.dumps([event.audit_id for event in events])
        for table in tables if events else ():
            for audit_id, *row in self.execute(table.look_up(), _earliest(events), wanted):
                landed[audit_id].append(Landed(*row))
        return landed


def _reruns(events: Sequence[Event], landed: dict[str, list[Landed]]) -> list[Event]:
    """Events whose ids belong to earlier rows, each under an id of its own.

    A restore of Airflow's database takes the journal back too, so only Snowflake can tell.
    """

    def is_rerun(event: Event) -> bool:
        times = [row.event_time for row in landed[event.audit_id]]
        return bool(times) and not event.historic and max(times) + _PRECISION < event.event_time

    return [
        replace(e, audit_id=ids.rerun_id(e.audit_id, e.event_time)) for e in events if is_rerun(e)
    ]


def _earliest(sources: Sequence[Event | Incident]) -> str:
    return (min(source.event_time for source in sources) - _LOOK_BACK).isoformat()


def _event_row(event: Event, table: Table) -> Row:
    return {name: getattr(event, name) for name in table.columns}


def _as_json(row: Row) -> str:
    # An absent key is SQL NULL, where a JSON null would be a VARIANT that holds null.
    given = {name: value for name, value in row.items() if value is not None}
    return json.dumps(given, default=datetime.isoformat, separators=(",", ":"))
