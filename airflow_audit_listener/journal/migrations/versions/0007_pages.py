"""Add what the pages need: an incident's runs, silences of one cause, and two small indexes."""

from alembic import op
from sqlalchemy import JSON, Column, Index, MetaData, Table, Text, column, table, text

from airflow_audit_listener.host.database import SCHEMA
from airflow_audit_listener.journal.migrations.steps import add

revision = "0007"
down_revision = "0006"

_INDEXES = {
    "audit_event_failed": ("status", "status = 'FAILED'"),
    "audit_event_retried": ("try_number", "try_number > 1"),
}


def upgrade() -> None:
    add("audit_silence", Column("cause", Text))
    add("audit_incident", Column("run_ids", JSON))
    incident = table("audit_incident", column("run_ids", JSON), schema=SCHEMA)
    op.execute(incident.update().values(run_ids=[]))
    event = Table("audit_event", MetaData(schema=SCHEMA), autoload_with=op.get_bind())
    for name, (first, where) in _INDEXES.items():  # MySQL has no partial indexes, and takes all
        partial = {"postgresql_where": text(where), "sqlite_where": text(where)}
        index = Index(name, event.c[first], event.c.event_time, **partial)  # type: ignore[arg-type]
        index.create(op.get_bind(), checkfirst=True)
