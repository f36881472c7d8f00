"""A DAG's edges and recipients, read from its serialized JSON.

Airflow's deserializer is avoided: it imports the DAG's timetable and can fail, and a muted task
whose recipients are unknown would go unreported.
"""

import functools
import json
import uuid
import zlib
from collections import defaultdict
from typing import Any

from sqlalchemy import select

from ...model.addresses import parse_addresses
from ...model.snapshots import DagVersion
from ..config import AIRFLOW, multi_team
from ..database import engine
from ..keys import MUTED
from .models import serialized_dag as stored


def read(dag_id: str, version: str | None) -> DagVersion:
    """The given version, else the newest; empty if the DAG is gone."""
    query = select(stored.c.dag_hash).filter_by(dag_id=dag_id)
    with engine().connect() as db:
        found = version and db.scalar(query.filter_by(dag_version_id=uuid.UUID(version)))
        if AIRFLOW.has_dag_versions:
            query = query.order_by(stored.c.created_at.desc())
        found = found or db.scalar(query.limit(1))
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
    recipients, triggers = {}, {}
    for entry in dag["tasks"]:
        task = defaults | _plain(entry) | _plain(entry).get("partial_kwargs", {})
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
    return DagVersion(dict(upstream), recipients, timeout_sec, groups, triggers)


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
