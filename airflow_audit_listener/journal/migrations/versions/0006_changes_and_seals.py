"""Add which code ran, who changed what, and the seals."""

import secrets

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, String, Text, column, table

from airflow_audit_listener.host.database import SCHEMA, UtcDateTime
from airflow_audit_listener.journal.migrations.steps import add, create

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    create(
        "audit_thing",
        Column("id", String(32), primary_key=True),
        *(Column(name, String(32), nullable=False) for name in ("kind", "state", "stored")),
        Column("name", Text, nullable=False),
        Column("fields", JSON, nullable=False),
        Column("asked_at", UtcDateTime),
    )
    create(
        "audit_seal",
        Column("id", BigInteger, primary_key=True, autoincrement=False),
        Column("deployment", String(250), nullable=False),
        Column("last_seq", BigInteger, nullable=False),
        Column("tallies", JSON, nullable=False),
        Column("sealed_at", UtcDateTime),
        *(Column(name, String(64)) for name in ("previous", "digest")),
        Column("is_archived", Boolean, nullable=False),
    )
    for name in ("action", "target", "dag_version", "bundle_name", "bundle_version", "owner"):
        add("audit_event", Column(name, Text))
    add("audit_event", Column("is_tallied", Boolean))
    add("audit_event", Column("digits", JSON))
    add("audit_sink", Column("owed", Text))
    add("audit_lease", Column("changes_seen_at", UtcDateTime))
    add("audit_lease", Column("first_sealed_seq", BigInteger))
    add("audit_lease", Column("unsealed", JSON))
    add("audit_lease", Column("secret", String(64)))
    lease = table("audit_lease", column("secret"), schema=SCHEMA)
    op.execute(lease.update().values(secret=secrets.token_hex(32)))
