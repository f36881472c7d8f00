"""Add what watching remembers, and when each run's successor is due."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Index,
    Integer,
    String,
    Text,
)

from airflow_audit_listener.host.database import UtcDateTime
from airflow_audit_listener.journal.migrations.steps import add, create

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    create(
        "audit_dag",
        Column("id", String(250), primary_key=True),
        Column("schedule", Text, nullable=False),
        *(Column(name, UtcDateTime) for name in ("watched_since", "steady_since", "broken_since")),
        Column("audience", JSON),
        Column("audience_at", UtcDateTime),
    )
    create(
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
    add("audit_event", Column("next_due_at", UtcDateTime))
    add("audit_lease", Column("watched_at", UtcDateTime))
    add("audit_lease", Column("watched_seq", BigInteger))
