"""Add what streaming has to remember."""

from sqlalchemy import JSON, BigInteger, Column, String, Text

from airflow_audit_listener.host.database import UtcDateTime
from airflow_audit_listener.journal.migrations.steps import add, create

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    create(
        "audit_stream",
        Column("id", String(32), primary_key=True),
        Column("path", Text, nullable=False),
        Column("offset_token", Text),
        Column("dropped", BigInteger, nullable=False),
        *(Column(name, JSON, nullable=False) for name in ("in_flight", "committed")),
        Column("appended_at", UtcDateTime, nullable=False),
        Column("taken", JSON),
    )
    add("audit_sink", Column("doubted_until", UtcDateTime))
    add("audit_incident", Column("archived_as", String(32)))
