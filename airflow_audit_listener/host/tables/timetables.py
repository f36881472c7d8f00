"""Asks a DAG's own timetable what follows a run. Airflow's tables do not always say."""

import functools
import json
import logging
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from importlib import import_module
from typing import Any

import pendulum
from airflow.timetables.base import DataInterval, TimeRestriction

from ...model.snapshots import DagVersion, Run
from ...model.watched import Slot
from ..config import AIRFLOW

log = logging.getLogger(__name__)


def zone_of(dag: DagVersion) -> tzinfo:
    zone: tzinfo = pendulum.timezone(json.loads(dag.schedule).get("timezone", "UTC"))
    return zone


def following(dag: DagVersion, start: datetime, end: datetime) -> Slot | None:
    """The run after one with this interval, with nothing skipped. None if there is no telling."""
    try:
        timetable, latest = _decode(dag.schedule)
        found = timetable.next_dagrun_info(
            last_automated_data_interval=DataInterval(*map(pendulum.instance, (start, end))),
            restriction=TimeRestriction(earliest=None, latest=latest, catchup=True),
        )
        times = found and (found.run_after, *found.data_interval)
    except Exception as error:  # a timetable can be anyone's code
        log.debug("A timetable did not say what follows: %s", type(error).__name__)
        return None
    return Slot(*(datetime.fromtimestamp(one.timestamp(), UTC) for one in times)) if times else None


def next_due_at(run: Run, dag: Callable[[str | None], DagVersion]) -> datetime | None:
    if not (run.data_interval_start and run.data_interval_end):
        return None
    slot = following(dag(run.dag_version_id), run.data_interval_start, run.data_interval_end)
    return slot.due_at if slot else None


@functools.lru_cache(maxsize=1024)
def _decode(schedule: str) -> tuple[Any, Any]:
    """The timetable, and the DAG's end date."""
    parts = json.loads(schedule)
    latest = parts.get("end_date") and pendulum.from_timestamp(parts["end_date"])
    module = "decoders" if AIRFLOW.has_decoders else "serialized_objects"
    decoders = import_module(f"airflow.serialization.{module}")
    if "timetable" in parts:
        return decoders.decode_timetable(parts["timetable"]), latest
    interval = decoders.SerializedDAG.deserialize(parts["schedule_interval"])  # Airflow 2
    return decoders.create_timetable(interval, pendulum.timezone(parts["timezone"])), latest
