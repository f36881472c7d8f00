"""Creates and upgrades the journal, apart from Airflow's own migrations."""

from pathlib import Path

from sqlalchemy import column, inspect, select, table, text
from sqlalchemy.engine import Connection

from ..host.database import SCHEMA, engine

_SCRIPTS = Path(__file__).parent / "migrations"
_VERSION_TABLE = "audit_alembic_version"
_HEAD = max(script.name[:4] for script in _SCRIPTS.glob("versions/[0-9]*.py"))
_POSTGRES_LOCK = 0x61756469


class JournalError(Exception):
    pass


def _version(db: Connection) -> str | None:
    if not inspect(db).has_table(_VERSION_TABLE, schema=SCHEMA):
        return None
    versions = table(_VERSION_TABLE, column("version_num"), schema=SCHEMA)
    found: str | None = db.scalar(select(versions.c.version_num))
    if found and found > _HEAD:
        raise JournalError(f"The journal has format {found}: upgrade airflow-audit-listener.")
    return found


def require_current() -> None:
    with engine().connect() as db:
        if _version(db) != _HEAD:
            raise JournalError(
                "No courier has set up the journal in this database yet. "
                "Start the scheduler, or run `airflow-audit flush`."
            )


def upgrade(to: str = _HEAD) -> None:
    with engine().begin() as db:
        if _version(db) == to:
            return
        from alembic import command
        from alembic.config import Config

        if db.dialect.name == "postgresql":  # two schedulers may start together
            db.execute(text(f"SELECT pg_advisory_xact_lock({_POSTGRES_LOCK})"))
        versions = {"version_table": _VERSION_TABLE, "version_table_schema": SCHEMA}
        config = Config(attributes={"connection": db, **versions})
        config.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
        command.upgrade(config, to)
