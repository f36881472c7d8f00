"""Add what watching remembers, and when each run's successor is due."""

from typing import Any

from alembic import op
from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    inspect,
)

from airflow_audit_listener.host.database import SCHEMA, UtcDateTime

revision = "0005"
down_revision = "0004"


# MySQL and SQLite commit each statement, so a killed migration can leave a part behind.


def _create(name: str, *parts: Any) -> None:
    options: dict[str, Any] = {"mysql_charset": "utf8mb4", "mysql_collate": "utf8mb4_bin"}
    table = Table(name, MetaData(schema=SCHEMA), *parts, **options)
    table.create(op.get_bind(), checkfirst=True)
    for index in table.indexes:
        index.create(op.get_bind(), checkfirst=True)


def _add(table: str, name: str, kind: Any) -> None:
    if name not in {old["name"] for old in inspect(op.get_bind()).get_columns(table, SCHEMA)}:
        op.add_column(table, Column(name, kind), schema=SCHEMA)


def upgrade() -> None:
    _create(
        "audit_dag",
        Column("id", String(250), primary_key=True),
        Column("schedule", Text, nullable=False),
        *(Column(name, UtcDateTime) for name in ("watched_since", "steady_since", "broken_since")),
        Column("audience", JSON),
        Column("audience_at", UtcDateTime),
    )
    _create(
        "audit_load",
        Column("id", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True),
        *(Column(name, String(32), nullable=False) for name in ("attempt_id", "run_key")),
        *(
            Column(name, BigInteger, nullable=False)
            for name in ("series", "moment", "rows_written")
        ),
        *(Column(name, String(250)) for name in ("deployment", "dag_id", "task_id", "run_id")),
        Column("map_index", Integer),
        Column("interval_sec", BigInteger),
        Column("run_type", String(50)),
        *(Column(name, UtcDateTime) for name in ("logical_date", "ended_at")),
        Column("is_judged", Boolean, nullable=False),
        Index("audit_load_series", "series", "moment"),
        Index("audit_load_ended", "ended_at"),
        Index("audit_load_judged", "is_judged"),
    )
    _add("audit_event", "next_due_at", UtcDateTime)
    _add("audit_lease", "watched_at", UtcDateTime)
    _add("audit_lease", "watched_seq", BigInteger)
