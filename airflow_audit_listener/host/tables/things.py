"""Reads DAGs, variables, connections and pools as they stand. No value leaves this module."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.engine import Connection

from ...model import ids
from ...model.changes import PRESENT, Thing
from .. import keys
from ..config import AIRFLOW, option
from . import models
from .stored_secrets import decrypted

KINDS = ("dag", "variable", "connection", "pool") + ("version",) * (not AIRFLOW.has_dag_versions)
_NAMES = {
    "variable": models.variable.c.key,
    "connection": models.connection.c.conn_id,
    "pool": models.pool.c.pool,
}
_ENCRYPTED = {"val": "is_encrypted", "password": "is_encrypted", "extra": "is_extra_encrypted"}


def digest(secret: str, value: object) -> str:
    """With the Fernet key in it, this database alone is of no help in guessing a password."""
    return ids.keyed(secret, f"{option('core', 'fernet_key')} {value or ''}", 8)


def read(db: Connection, kind: str, secret: str, known: Mapping[str, Thing]) -> Iterator[Thing]:
    """One that is `known` and stored as before is not decrypted again."""
    if kind == "dag":
        listed = models.dag
        query = select(listed.c.dag_id, listed.c.is_paused, *models.optional(listed, "is_draining"))
        for name, is_paused, is_draining in db.execute(query):
            state = "pause" if is_paused else "drain" if is_draining else "unpause"
            yield Thing(kind=kind, name=name, state=state)
    elif kind == "version":
        stored = models.serialized_dag.c
        for name, dag_hash in db.execute(select(stored.dag_id, stored.dag_hash)):
            yield Thing(kind=kind, name=name, state=PRESENT, stored=dag_hash)
    else:
        yield from _settings(db, kind, secret, known)


def _settings(
    db: Connection, kind: str, secret: str, known: Mapping[str, Thing]
) -> Iterator[Thing]:
    key = _NAMES[kind]
    query = select(key.table)
    if kind == "variable":
        query = query.where(key != keys.HEARTBEAT, ~key.startswith(keys.HANDOVER))
    names = set(key.table.c.keys()) - {"id", key.name, *_ENCRYPTED.values()}
    for row in db.execute(query.execution_options(stream_results=True)):
        name, stored = getattr(row, key.name), ids.keyed(secret, repr(tuple(row)))
        if name in known and known[name].stored == stored:
            fields = known[name].fields
        else:
            fields = {column: digest(secret, _value(row, column)) for column in names}
        yield Thing(kind=kind, name=name, state=PRESENT, stored=stored, fields=fields)


def _value(row: Any, column: str) -> object:
    value = getattr(row, column)
    return decrypted(value, getattr(row, _ENCRYPTED[column])) if column in _ENCRYPTED else value


def was_made_since(db: Connection, dag_id: str, time: datetime) -> bool:
    """A DAG that is deleted comes back as soon as its file is read again."""
    stored = models.serialized_dag.c
    made = stored.created_at if AIRFLOW.has_dag_versions else stored.last_updated
    first = db.scalar(select(func.min(made)).where(stored.dag_id == dag_id))
    return bool(first and first > time)
