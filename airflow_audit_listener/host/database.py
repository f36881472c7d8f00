"""The metadata database, reached without Airflow's ORM sessions."""

from airflow import settings
from airflow.utils.sqlalchemy import UtcDateTime
from sqlalchemy.engine import Engine

from .config import option

__all__ = ["SCHEMA", "UtcDateTime", "engine"]

SCHEMA = option("database", "sql_alchemy_schema") or None


def engine() -> Engine:
    shared: Engine = settings.engine
    return shared
