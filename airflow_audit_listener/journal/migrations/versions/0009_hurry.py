"""Let `flush` tell the leader that it is waiting."""

from sqlalchemy import Column

from airflow_audit_listener.host.database import UtcDateTime
from airflow_audit_listener.journal.migrations.steps import add

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    add("audit_lease", Column("hurried_at", UtcDateTime))
