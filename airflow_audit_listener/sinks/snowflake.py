"""Rows to Snowflake, by an insert-only MERGE that is harmless to repeat."""

import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from ..batching import batches
from ..deadline import within
from ..events import Event, now
from ..host import snowflake
from ..settings import Settings
from ..warehouse import Table, Warehouse
from .base import Refused, Sink

_MAX_BYTES = 800_000  # Snowflake cannot retry a statement of over 1 MB
_MISSING_OBJECT = (2003, 2043)
# The bound spares MERGE a scan of all history. It has slack because a backfill can see a later
# start time than the courier did: Airflow resets it on each poke of a sensor.
_LOOK_BACK = timedelta(days=31)


class SnowflakeSink(Sink):
    page_size = 2000
    deadline: float = 2 * snowflake.TIMEOUT

    def __init__(self, settings: Settings) -> None:
        assert settings.snowflake_conn_id
        self._conn_id = settings.snowflake_conn_id
        self._connection: Any = None
        self._prepared = False
        self.warehouse = Warehouse(settings.snowflake_table)
        self.flush_interval = settings.snowflake_flush_interval
        # A failing statement wakes the warehouse too, and failed logins lock the user.
        self.longest_back_off = min(max(self.flush_interval, 5), 900)

    def deliver(self, events: Sequence[Event]) -> None:
        if not self._prepared:
            self.prepare_tables()
        try:
            self._merge(self.warehouse.attempts, [event for event in events if not event.is_run])
            self._merge(self.warehouse.runs, [event for event in events if event.is_run])
        except Exception as error:
            bad_data = str(getattr(error, "sqlstate", "")).startswith("22")
            if bad_data or getattr(error, "errno", None) == 100072:  # NULL in a NOT NULL column
                raise Refused(str(error)) from None
            self._prepared = False  # someone may have dropped a table or a column
            raise

    def check(self) -> str:
        self.prepare_tables()
        for table in (self.warehouse.attempts, self.warehouse.runs):
            self.execute(table.merge(), "[]", now().isoformat())
        return f"can write to {self.warehouse.table_name} through connection {self._conn_id}"

    def look_up(self, events: Sequence[Event]) -> list[tuple[str, str]]:
        """The audit id and status of each row that these events have there."""
        earliest = (min(event.event_time for event in events) - _LOOK_BACK).isoformat()
        wanted = json.dumps([event.audit_id for event in events])
        tables = (self.warehouse.attempts, self.warehouse.runs)
        return [row for table in tables for row in self.execute(table.look_up(), earliest, wanted)]

    def rest(self) -> None:
        """Each flush logs in afresh, so that no session expires between flushes."""
        connection, self._connection = self._connection, None
        if connection:
            with suppress(Exception):
                within(5, lambda: connection.close(retry=False))

    def prepare_tables(self) -> None:
        """Changes only what is missing, so a role with no CREATE right works on ready tables."""
        for table in (self.warehouse.attempts, self.warehouse.runs):
            try:
                present = {row[0].lower() for row in self.execute(f"DESCRIBE TABLE {table.name}")}
            except Exception as error:
                if getattr(error, "errno", None) not in _MISSING_OBJECT:
                    raise
                self._create(table)
                continue
            for name in table.all_columns:
                if name not in present:
                    self.execute(table.add_column(name))
        self._prepared = True

    def execute(self, statement: str, *values: str) -> list[Any]:
        if self._connection is None:
            self._connection = within(self.deadline, lambda: snowflake.connect(self._conn_id))
        cursor = self._connection.cursor()
        return list(
            within(self.deadline, lambda: cursor.execute(statement, values or None).fetchall())
        )

    def _create(self, table: Table) -> None:
        try:
            self.execute(table.create())
        except Exception as error:
            if getattr(error, "errno", None) not in _MISSING_OBJECT or not self.warehouse.schema:
                raise
            self.execute(f"CREATE SCHEMA IF NOT EXISTS {self.warehouse.schema}")
            self.execute(table.create())

    def _merge(self, table: Table, events: list[Event]) -> None:
        if not events:
            return
        earliest = min(event.event_time for event in events) - _LOOK_BACK
        rows = (_as_json(event, table) for event in events)
        for batch in batches(rows, _MAX_BYTES, len):
            self.execute(table.merge(), f"[{','.join(batch)}]", earliest.isoformat())


def _as_json(event: Event, table: Table) -> str:
    # An absent key is SQL NULL, where a JSON null would be a VARIANT that holds null.
    row = {name: value for name in table.columns if (value := getattr(event, name)) is not None}
    return json.dumps(row, default=datetime.isoformat, separators=(",", ":"))
