"""The metadata database, reached without Airflow's ORM sessions."""

from airflow import settings
from airflow.utils.sqlalchemy import UtcDateTime
from sqlalchemy.engine import Engine

from .config import option

__all__ = ["SCHEMA", "UtcDateTime", "engine"]

SCHEMA = option("database", "sql_alchemy_schema") or None


_engine: Engine


def engine() -> Engine:
    """Airflow's own. Airflow 2's DAG processor unsets it before it exits, so the last is kept."""
    global _engine
    _engine = settings.engine or _engine
    return _engine
