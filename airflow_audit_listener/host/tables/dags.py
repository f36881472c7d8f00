"""A DAG's edges, owners and recipients, read from its serialized JSON.

Airflow's deserializer is avoided: it imports the DAG's timetable and can fail, and a muted task
whose recipients are unknown would go unreported.
"""

import functools
import json
import uuid
import zlib
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from sqlalchemy import bindparam, exists, func, select
from sqlalchemy.engine import Connection

from ...model.addresses import parse_addresses
from ...model.snapshots import Code, DagVersion
from ...plumbing.batching import BOUND_VALUES, batches
from ..config import AIRFLOW, multi_team
from ..database import engine
from ..keys import MUTED
from .models import dag as listed
from .models import dag_tag, dag_version, import_error
from .models import serialized_dag as stored

_SCHEDULE = ("timetable", "schedule_interval", "timezone", "end_date")

_PATHS = [listed.c[name] for name in ("fileloc", "relative_fileloc") if name in listed.c]
OF_ITS_FILE = import_error.c.filename.in_(_PATHS)
if "bundle_name" in listed.c:
    OF_ITS_FILE &= import_error.c.bundle_name == listed.c.bundle_name
IS_BROKEN = listed.c.has_import_errors & exists().where(OF_ITS_FILE)  # the flag outlasts the file
LIVES = (~listed.c.is_stale if AIRFLOW.has_renamed_columns else listed.c.is_active) | IS_BROKEN
_HASHES = select(stored.c.dag_hash).where(stored.c.dag_id == bindparam("dag")).limit(1)
_NEWEST_HASH = _HASHES
if AIRFLOW.has_dag_versions:
    _CODE = select(dag_version).where(dag_version.c.id == bindparam("version"))
    _HASH = _HASHES.where(stored.c.dag_version_id == bindparam("version"))
    _NEWEST_HASH = _HASHES.order_by(stored.c.created_at.desc())


def living(db: Connection) -> set[str]:
    return set(db.execute(select(listed.c.dag_id).where(LIVES)).scalars())


def owners(db: Connection) -> dict[str, str]:
    return {
        row.dag_id: row.owners or "" for row in db.execute(select(listed.c.dag_id, listed.c.owners))
    }


def tags(db: Connection) -> dict[str, list[str]]:
    found = defaultdict(list)
    for row in db.execute(select(dag_tag)):
        found[row.dag_id].append(row.name)
    return found


def stored_at(db: Connection, dag_ids: Iterable[str]) -> dict[str, datetime | None]:
    """When each of those that live was last serialized."""
    query = select(listed.c.dag_id, func.max(stored.c.last_updated)).group_by(listed.c.dag_id)
    query = query.outerjoin_from(listed, stored, listed.c.dag_id == stored.c.dag_id).where(LIVES)
    pages = (query.where(listed.c.dag_id.in_(some)) for some in batches(dag_ids, BOUND_VALUES))
    return {dag_id: at for page in pages for dag_id, at in db.execute(page)}


def code(db: Connection, version: str | None) -> Code:
    if not version:
        return Code()
    row = db.execute(_CODE, {"version": uuid.UUID(version)}).first()
    return Code(str(row.version_number), row.bundle_name, row.bundle_version) if row else Code()


def read(dag_id: str, version: str | None) -> DagVersion:
    """The given version, else the newest; empty if the DAG is gone."""
    with engine().connect() as db:
        found = version and db.scalar(_HASH, {"dag": dag_id, "version": uuid.UUID(version)})
        found = found or db.scalar(_NEWEST_HASH, {"dag": dag_id})
    return _load(dag_id, found) if found else DagVersion()


@functools.lru_cache(maxsize=256)
def _load(dag_id: str, dag_hash: str) -> DagVersion:
    query = select(stored.c.data, stored.c.data_compressed).filter_by(dag_id=dag_id)
    with engine().connect() as db:
        data, compressed = db.execute(query.filter_by(dag_hash=dag_hash).limit(1)).one()
    document = json.loads(zlib.decompress(compressed)) if compressed else data
    dag = document["dag"]
    defaults = document.get("client_defaults", {}).get("tasks", {})
    muted = set(_plain(dag.get("default_args", {})).get(MUTED, ()))
    upstream = defaultdict(list)
    recipients, triggers, owners = {}, {}, {}
    for entry in dag["tasks"]:
        task = defaults | _plain(entry) | _plain(entry).get("partial_kwargs", {})
        owners[task["task_id"]] = str(task.get("owner") or "airflow")  # the default is left out
        for downstream in task.get("downstream_task_ids", ()):
            upstream[downstream].append(task["task_id"])
        if isinstance(named := task.get("trigger_dag_id"), str) and "{" not in named:
            triggers[task["task_id"]] = named
        unmuted = task.get("email_on_failure", True) and not multi_team()
        if task["task_id"] in muted or unmuted:
            recipients[task["task_id"]] = parse_addresses(_plain(task.get("email")))
    groups: dict[str, list[str]] = {}
    _add_groups(dag.get("task_group") or dag.get("_task_group") or {}, groups)
    timeout_sec = _plain(dag.get("dagrun_timeout"))
    tags = sorted(_plain(dag.get("tags")) or ())
    schedule = json.dumps({name: dag[name] for name in _SCHEDULE if name in dag})
    return DagVersion(
        dict(upstream), recipients, timeout_sec, groups, triggers, owners, tags, schedule
    )


def _add_groups(group: dict[str, Any], groups: dict[str, list[str]]) -> list[str]:
    """Returns the tasks of this group, at any depth."""
    tasks: list[str] = []
    for name, (kind, child) in group.get("children", {}).items():
        if kind == "taskgroup":
            groups[name] = _add_groups(child, groups)
        tasks += groups[name] if kind == "taskgroup" else [child]
    return tasks


def _plain(value: Any) -> Any:
    return value.get("__var", value) if isinstance(value, dict) else value
