"""Create the journal."""

from typing import Any

from alembic import op
from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Float,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    Text,
)

from airflow_audit_listener.host.database import SCHEMA, UtcDateTime

revision = "0001"
down_revision = None

_Serial = BigInteger().with_variant(Integer(), "sqlite")
_Double = Float(53)


def _create(name: str, *parts: Any) -> None:
    table = Table(
        name,
        MetaData(schema=SCHEMA),
        *parts,
        sqlite_autoincrement=parts[0].type is _Serial,  # never reuse a number
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
    # MySQL and SQLite commit each statement, so a killed migration can leave a part behind.
    table.create(op.get_bind(), checkfirst=True)
    for index in table.indexes:
        index.create(op.get_bind(), checkfirst=True)


def upgrade() -> None:
    _create(
        "audit_event",
        Column("seq", _Serial, primary_key=True),
        Column("audit_id", String(32), nullable=False),
        Column("attempt_id", String(32), nullable=False),
        Column("deployment", String(250), nullable=False),
        Column("dag_id", String(250), nullable=False),
        Column("task_id", String(250)),
        Column("run_id", String(250), nullable=False),
        Column("try_number", Integer),
        Column("map_index", Integer),
        Column("clear_number", Integer),
        Column("phase", String(8), nullable=False),
        Column("status", String(20), nullable=False),
        Column("will_retry", Boolean),
        Column("logical_date", UtcDateTime),
        Column("data_interval_start", UtcDateTime),
        Column("data_interval_end", UtcDateTime),
        Column("partition_key", String(250)),
        Column("run_type", String(50)),
        Column("event_time", UtcDateTime, nullable=False),
        Column("loaded_at", UtcDateTime, nullable=False),
        Column("started_at", UtcDateTime),
        Column("ended_at", UtcDateTime),
        Column("duration_sec", _Double),
        Column("queued_sec", _Double),
        Column("run_delay_sec", _Double),
        Column("error_type", String(250)),
        Column("error_message", Text),
        Column("operator", String(1000)),
        Column("hostname", String(1000)),
        Column("pool", String(256)),
        Column("queue", String(256)),
        Column("cpu_sec", _Double),
        Column("peak_rss_mb", _Double),
        Column("trace_id", String(32)),
        Column("span_id", String(16)),
        Column("source", String(10), nullable=False),
        Column("actor", String(512)),
        Column("details", JSON(none_as_null=True)),
        Column("run_key", String(32), nullable=False),
        Column("pass_id", String(32), nullable=False),
        Column("airflow_id", String(36)),
        Column("cause", String(1000)),
        Column("historic", Boolean, nullable=False),
        Column("context", JSON, nullable=False),
        Index("audit_event_id", "audit_id", unique=True),
        Index("audit_event_run", "run_key", "seq"),
        Index("audit_event_time", "event_time"),
        Index("audit_event_task", "dag_id", "task_id", "map_index", "status", "event_time"),
    )

    _create(
        "audit_run",
        Column("run_key", String(32), primary_key=True),
        Column("dag_run_id", BigInteger, nullable=False),
        Column("dag_id", String(250), nullable=False),
        Column("run_id", String(250), nullable=False),
        Column("is_open", Boolean, nullable=False),
        Column("last_event_at", UtcDateTime),
        Column("pruned_until", UtcDateTime),
        Index("audit_run_open", "is_open", "last_event_at"),
        Index("audit_run_name", "dag_id", "run_id"),
    )

    _create(
        "audit_inbox",
        Column("id", _Serial, primary_key=True),
        Column("dag_id", String(250), nullable=False),
        Column("run_id", String(250), nullable=False),
        Column("note_key", String(32), nullable=False),
        Column("body", Text, nullable=False),
        Column("created_at", UtcDateTime, nullable=False),
        Index("audit_inbox_run", "dag_id", "run_id"),
    )

    _create(
        "audit_lease",
        Column("id", Integer, primary_key=True, autoincrement=False),
        Column("holder", String(250)),
        Column("heartbeat_at", UtcDateTime),
        Column("watching_since", UtcDateTime),
        Column("swept_at", UtcDateTime),
        Column("last_error", Text),
    )

    _create(
        "audit_sink",
        Column("name", String(20), primary_key=True),
        Column("acked_seq", BigInteger, nullable=False),
        Column("flush_requested", Boolean, nullable=False),
        Column("last_success_at", UtcDateTime),
        Column("last_error", Text),
        Column("failures", BigInteger, nullable=False),
    )

    _create(
        "audit_set_aside",
        Column("sink", String(20), primary_key=True),
        Column("seq", BigInteger, primary_key=True, autoincrement=False),
        Column("reason", Text, nullable=False),
        Column("replay", Boolean, nullable=False),
    )

    _create(
        "audit_mail",
        Column("id", _Serial, primary_key=True),
        Column("recipient", String(254), nullable=False),
        Column("run_key", String(32), nullable=False),
        Column("pass_id", String(32), nullable=False),
        Column("first_seq", BigInteger, nullable=False),
        Column("last_seq", BigInteger, nullable=False),
        Column("state", String(10), nullable=False),
        Column("due_at", UtcDateTime),
        Column("sent_at", UtcDateTime),
        Column("message_id", String(100)),
        Column("subject", Text),
        Column("reason", Text),
        Index("audit_mail_run", "run_key"),
        Index("audit_mail_state", "state", "due_at"),
        Index("audit_mail_sent", "sent_at"),
    )

    _create(
        "audit_metric",
        Column("series_id", String(32), primary_key=True),
        Column("series", JSON, nullable=False),
    )

    lease = Table("audit_lease", MetaData(schema=SCHEMA), Column("id", Integer))
    op.execute(lease.delete())
    op.execute(lease.insert().values(id=1))
