"""Number the leaders' terms, keep the journal's size, and remember what keeps failing."""

from datetime import UTC, datetime
from typing import Any

from alembic import op
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    MetaData,
    String,
    Table,
    Text,
    column,
    false,
    func,
    inspect,
    select,
    table,
    update,
)

from airflow_audit_listener.host.database import SCHEMA, UtcDateTime

revision = "0002"
down_revision = "0001"


def _add(name: str, new: Column[Any]) -> None:
    # MySQL and SQLite commit each statement, so a killed migration can leave a part behind.
    if new.name not in {old["name"] for old in inspect(op.get_bind()).get_columns(name, SCHEMA)}:
        op.add_column(name, new, schema=SCHEMA)


def upgrade() -> None:
    _add("audit_lease", Column("term", BigInteger, nullable=False, server_default="0"))
    _add("audit_lease", Column("events", BigInteger, nullable=False, server_default="0"))
    _add("audit_sink", Column("unwanted", Boolean, nullable=False, server_default=false()))
    _add("audit_mail", Column("tried_at", UtcDateTime))
    _add("audit_metric", Column("counted_at", UtcDateTime))
    Table(
        "audit_trouble",
        MetaData(schema=SCHEMA),
        Column("run_key", String(32), primary_key=True),
        Column("dag_run_id", BigInteger, nullable=False),
        Column("dag_id", String(250), nullable=False),
        Column("run_id", String(250), nullable=False),
        Column("reason", Text, nullable=False),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    ).create(op.get_bind(), checkfirst=True)

    size = select(func.count()).select_from(table("audit_event", schema=SCHEMA)).scalar_subquery()
    op.execute(update(table("audit_lease", column("events"), schema=SCHEMA)).values(events=size))
    metric = table("audit_metric", column("counted_at", UtcDateTime), schema=SCHEMA)
    op.execute(update(metric).values(counted_at=datetime.now(UTC)))
