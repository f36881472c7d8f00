"""One login to Snowflake: runs statements within a deadline, and makes the tables ready."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ...host.runtime import snowflake
from ...plumbing.deadline import within
from .tables import Table, Warehouse

_MISSING_OBJECT = (2003, 2043)  # or one that the role may not see
DENIED = (*_MISSING_OBJECT, 3001)

Types = dict[str, str]  # of a table's columns, as it has them


class Session:
    deadline: float = 2 * snowflake.TIMEOUT
    queue_seconds = 1800  # that a statement may wait for a shared warehouse

    def __init__(self, conn_id: str, warehouse: Warehouse) -> None:
        self.conn_id, self._warehouse = conn_id, warehouse
        self.connection: Any = None

    def execute(self, statement: str, *values: str) -> list[Any]:
        """Those of our statements that have values are the ones that need a warehouse."""
        if self.connection is None:
            self.connection = within(self.deadline, lambda: snowflake.connect(self.conn_id))
        queued = self.queue_seconds if values else 0
        # With no timeout of its own, a statement is cancelled after `network_timeout`.
        cursor, timeout = self.connection.cursor(), snowflake.TIMEOUT + queued
        run = partial(cursor.execute, statement, values or None, timeout=timeout)
        return within(self.deadline + queued, lambda: list(run().fetchall()))

    def close(self) -> None:
        connection, self.connection = self.connection, None
        if connection:
            with suppress(Exception):
                within(5, lambda: connection.close(retry=False))

    def describe(self, table: Table) -> Types:
        """Empty if there is no such table."""
        try:
            described = self.execute(f"DESCRIBE TABLE {table.name}")
        except Exception as error:
            if getattr(error, "errno", None) not in _MISSING_OBJECT:
                raise
            return {}
        # A type can come with a collation, which a cast does not take.
        return {name.lower(): re.split(r"\s+(?![^(]*\))", kind)[0] for name, kind, *_ in described}

    def prepare(self) -> tuple[dict[str, Types], list[str]]:
        """Returns the tables that are there, and the statements that an owner has to run.

        It changes only what is missing, and an upgrade does not stop a role that may only insert.
        """
        owed: list[str] = []
        found = {key: self._prepare(table, owed) for key, table in self._warehouse.tables.items()}
        return {key: types for key, types in found.items() if types}, owed

    def _prepare(self, table: Table, owed: list[str]) -> Types:
        if not (types := self.describe(table)):
            if self._is_allowed(partial(self._create, table), may_fail=table.is_later):
                return table.all_columns
            owed.append(" ".join(table.create().split()))
            if role := self.connection.role:
                owed.append(f"GRANT SELECT, INSERT ON TABLE {table.name} TO ROLE {role}")
            return {}
        for name in (name for name in table.all_columns if name not in types):
            add = partial(self.execute, statement := table.add_column(name))
            if self._is_allowed(add, may_fail=name in table.later_columns):
                types[name] = table.all_columns[name]
            else:
                owed.append(statement)
        return types

    def _is_allowed(self, change: Callable[[], object], *, may_fail: bool) -> bool:
        try:
            change()
        except Exception as error:
            if not may_fail or getattr(error, "errno", None) not in DENIED:
                raise
            return False
        return True

    def _create(self, table: Table) -> None:
        try:
            self.execute(table.create())
        except Exception as error:
            if getattr(error, "errno", None) not in _MISSING_OBJECT or not self._warehouse.schema:
                raise
            self.execute(f"CREATE SCHEMA IF NOT EXISTS {self._warehouse.schema}")
            self.execute(table.create())
