"""The journal's tables. A change here needs a migration."""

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
    false,
)

from ..host.tables.database import SCHEMA, UtcDateTime

metadata = MetaData(schema=SCHEMA)
_Serial = BigInteger().with_variant(Integer(), "sqlite")
_Double = Float(53)

event = Table(
    "audit_event",
    metadata,
    Column("seq", _Serial, primary_key=True),  # writers take turns, so this is the commit order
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
    sqlite_autoincrement=True,
)

run = Table(
    "audit_run",
    metadata,
    Column("run_key", String(32), primary_key=True),
    Column("dag_run_id", BigInteger, nullable=False),
    Column("dag_id", String(250), nullable=False),
    Column("run_id", String(250), nullable=False),
    Column("is_open", Boolean, nullable=False),
    Column("last_event_at", UtcDateTime),  # NULL once pruned
    Column("pruned_until", UtcDateTime),
    Index("audit_run_open", "is_open", "last_event_at"),
    Index("audit_run_name", "dag_id", "run_id"),
)

inbox = Table(
    "audit_inbox",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("dag_id", String(250), nullable=False),
    Column("run_id", String(250), nullable=False),
    Column("note_key", String(32), nullable=False),
    Column("body", Text, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    Index("audit_inbox_run", "dag_id", "run_id"),
    sqlite_autoincrement=True,
)

lease = Table(
    "audit_lease",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("holder", String(250)),
    Column("heartbeat_at", UtcDateTime),
    Column("watching_since", UtcDateTime),
    Column("swept_at", UtcDateTime),
    Column("last_error", Text),  # why nothing is being recorded
    Column("term", BigInteger, nullable=False, server_default="0"),
    Column("events", BigInteger, nullable=False, server_default="0"),  # the journal's size
)

trouble = Table(
    "audit_trouble",
    metadata,
    Column("run_key", String(32), primary_key=True),
    Column("dag_run_id", BigInteger, nullable=False),
    Column("dag_id", String(250), nullable=False),
    Column("run_id", String(250), nullable=False),
    Column("reason", Text, nullable=False),
)

sink = Table(
    "audit_sink",
    metadata,
    Column("name", String(20), primary_key=True),
    Column("acked_seq", BigInteger, nullable=False),
    Column("flush_requested", Boolean, nullable=False),
    Column("last_success_at", UtcDateTime),
    Column("last_error", Text),
    Column("failures", BigInteger, nullable=False),
    Column("unwanted", Boolean, nullable=False, server_default=false()),
)

set_aside = Table(
    "audit_set_aside",
    metadata,
    Column("sink", String(20), primary_key=True),
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    Column("reason", Text, nullable=False),
    Column("replay", Boolean, nullable=False),
)

mail = Table(
    "audit_mail",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("recipient", String(254), nullable=False),
    Column("run_key", String(32), nullable=False),
    Column("pass_id", String(32), nullable=False),
    Column("first_seq", BigInteger, nullable=False),  # it tells of the run's events in this range
    Column("last_seq", BigInteger, nullable=False),
    Column("state", String(10), nullable=False),
    Column("due_at", UtcDateTime),  # NULL: when the run ends
    Column("sent_at", UtcDateTime),
    Column("message_id", String(100)),
    Column("subject", Text),
    Column("reason", Text),
    Column("tried_at", UtcDateTime),  # when it was last turned away
    Index("audit_mail_run", "run_key"),
    Index("audit_mail_state", "state", "due_at"),
    Index("audit_mail_sent", "sent_at"),
    sqlite_autoincrement=True,
)

metric = Table(
    "audit_metric",
    metadata,
    Column("series_id", String(32), primary_key=True),
    Column("series", JSON, nullable=False),
    Column("counted_at", UtcDateTime),
)
