"""Keep an example of each cause, and the rows that an attempt wrote."""

from sqlalchemy import BigInteger, Column, String

from airflow_audit_listener.journal.migrations.steps import add

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    add("audit_event", Column("example", String(500)), Column("rows_written", BigInteger))
