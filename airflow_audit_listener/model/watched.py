"""What watching reads of Airflow, and what it remembers."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from .snapshots import RunRef
from .stored import Audience

SCHEDULED, BACKFILL = "scheduled", "backfill"  # types of run


class Listed(NamedTuple):
    """A DAG whose file is there."""

    dag_id: str
    schedule: str
    is_paused: bool
    is_broken: bool
    max_active_runs: int | None
    next_due_at: datetime | None  # up to Airflow 3.1, None also while it is at `max_active_runs`
    goes_by_clock: bool  # else a run may wait for more than its time


class RunTimes(NamedTuple):
    ref: RunRef
    run_type: str
    state: str
    queued_at: datetime | None
    started_at: datetime | None
    interval_start: datetime | None
    interval_end: datetime | None


class Slot(NamedTuple):
    """A run that a timetable calls for."""

    due_at: datetime
    start: datetime
    end: datetime


class Scheduling(NamedTuple):
    heard_at: datetime | None  # from any scheduler
    live_since: datetime | None  # None while there is none


@dataclass(kw_only=True, slots=True)
class Watched:
    """A DAG that we have seen parse."""

    id: str
    schedule: str
    watched_since: datetime
    steady_since: datetime | None = None  # unpaused and whole, on this schedule
    broken_since: datetime | None = None  # only if it was steady until then
    audience: Audience | None = None  # only where Airflow forgets it when the file breaks
    audience_at: datetime | None = None
