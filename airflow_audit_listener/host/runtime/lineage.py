"""What hooks have told Airflow's lineage collector. OpenLineage shares it, so it is only read."""

import sys
import traceback
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ...plumbing.guard import guarded
from ..config import AIRFLOW

_MODULE = "airflow.sdk.lineage" if AIRFLOW.has_sdk_lineage else "airflow.lineage.hook"
_KINDS = ("inputs", "outputs", "extra")
Counts = dict[str, list[int]]


class Reader:
    """Airflow collects nothing until a plugin names a class like this. It never calls it."""


class Ran(NamedTuple):
    sql: str
    rows: int | None
    query_id: object
    times: int
    conn_type: object


class Collected(NamedTuple):
    inputs: list[Any]
    outputs: list[Any]
    statements: list[Ran]
    is_full: bool  # later statements were dropped


UNKNOWN = Collected([], [], [], is_full=True)


def _entries() -> dict[str, list[Any]]:
    """No collector is made for a task whose hooks have made none."""
    module: Any = sys.modules.get(_MODULE)
    collector = getattr(module, "_hook_lineage_collector", None)
    if module and AIRFLOW.has_sdk_lineage:
        get = module.get_hook_lineage_collector
        collector = get() if get.cache_info().currsize else None
    # Airflow 2's collector gets the newer name, and extras, once a provider has used it.
    lineage = getattr(collector, "collected_assets", None)
    lineage = lineage or getattr(collector, "collected_datasets", None)
    return {kind: getattr(lineage, kind, []) for kind in _KINDS}


@guarded
def counts() -> Counts:
    """It can already hold what the DAG file did and, under `dags test`, earlier tasks."""
    return {kind: [entry.count for entry in some] for kind, some in _entries().items()}


@guarded
def since(before: Counts | None) -> Collected:
    assert before
    entries = _entries()

    def new(kind: str) -> Iterator[tuple[Any, int]]:
        earlier = dict(enumerate(before[kind]))
        added = ((one, one.count - earlier.get(n, 0)) for n, one in enumerate(entries[kind]))
        return ((one, times) for one, times in added if times)

    inputs, outputs = (
        [getattr(one, "asset", None) or one.dataset for one, _ in new(kind)] for kind in _KINDS[:2]
    )
    statements = [_ran(one, times) for one, times in new("extra") if one.key == "sql_job"]
    most = getattr(sys.modules.get(_MODULE), "MAX_COLLECTED_EXTRA", 200)
    return Collected(inputs, outputs, statements, is_full=len(entries["extra"]) >= most)


def _ran(entry: Any, times: int) -> Ran:
    job, conn_type = entry.value, getattr(type(entry.context), "conn_type", None)
    return Ran(str(job["sql"]), job.get("row_count"), job.get("job_id"), times, conn_type)


def behind_aliases() -> list[str]:
    """The assets that the task has added to its aliases. Only our caller has its context."""
    contexts = (frame.f_locals.get("context") for frame, _ in traceback.walk_stack(None))
    context = next((one for one in contexts if isinstance(one, Mapping)), {})
    found = []
    for accessor in context["outlet_events"]._dict.values() if "outlet_events" in context else ():
        if AIRFLOW.has_task_sdk:
            found += [event.dest_asset_key.uri for event in accessor.asset_alias_events]
        else:
            found += [event["dest_dataset_uri"] for event in accessor.dataset_alias_events]
    return found
