"""Keep an example of each cause, and the rows that an attempt wrote."""

from alembic import op
from sqlalchemy import BigInteger, Column, String, inspect

from airflow_audit_listener.host.database import SCHEMA

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    # MySQL and SQLite commit each statement, so a killed migration can leave a part behind.
    there = {old["name"] for old in inspect(op.get_bind()).get_columns("audit_event", SCHEMA)}
    if "example" not in there:
        op.add_column("audit_event", Column("example", String(500)), schema=SCHEMA)
    if "rows_written" not in there:
        op.add_column("audit_event", Column("rows_written", BigInteger), schema=SCHEMA)
