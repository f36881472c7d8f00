"""Steps that can be taken again: MySQL and SQLite commit each, so a kill can leave a part behind.

Released migrations call these, so what they do may never change.
"""

from typing import Any

from alembic import op
from sqlalchemy import Column, MetaData, Table, inspect

from airflow_audit_listener.host.database import SCHEMA


def create(name: str, *parts: Any) -> None:
    options: dict[str, Any] = {"mysql_charset": "utf8mb4", "mysql_collate": "utf8mb4_bin"}
    table = Table(name, MetaData(schema=SCHEMA), *parts, **options)
    table.create(op.get_bind(), checkfirst=True)
    for index in table.indexes:
        index.create(op.get_bind(), checkfirst=True)


def add(name: str, *columns: "Column[Any]") -> None:
    there = {old["name"] for old in inspect(op.get_bind()).get_columns(name, SCHEMA)}
    for new in columns:
        if new.name not in there:
            op.add_column(name, new, schema=SCHEMA)
