"""Number the leaders' terms, keep the journal's size, and remember what keeps failing."""

from datetime import UTC, datetime

from alembic import op
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    String,
    Text,
    column,
    false,
    func,
    select,
    table,
    update,
)

from airflow_audit_listener.host.database import SCHEMA, UtcDateTime
from airflow_audit_listener.journal.migrations.steps import add, create

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    add("audit_lease", Column("term", BigInteger, nullable=False, server_default="0"))
    add("audit_lease", Column("events", BigInteger, nullable=False, server_default="0"))
    add("audit_sink", Column("unwanted", Boolean, nullable=False, server_default=false()))
    add("audit_mail", Column("tried_at", UtcDateTime))
    add("audit_metric", Column("counted_at", UtcDateTime))
    create(
        "audit_trouble",
        Column("run_key", String(32), primary_key=True),
        Column("dag_run_id", BigInteger, nullable=False),
        Column("dag_id", String(250), nullable=False),
        Column("run_id", String(250), nullable=False),
        Column("reason", Text, nullable=False),
    )

    size = select(func.count()).select_from(table("audit_event", schema=SCHEMA)).scalar_subquery()
    op.execute(update(table("audit_lease", column("events"), schema=SCHEMA)).values(events=size))
    metric = table("audit_metric", column("counted_at", UtcDateTime), schema=SCHEMA)
    op.execute(update(metric).values(counted_at=datetime.now(UTC)))
