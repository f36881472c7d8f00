"""What Airflow knows about a run, in the same form on every Airflow version."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from .notes import Note


class Trace(NamedTuple):
    trace_id: str
    span_id: str
    sampled: bool | None = None  # None unless Airflow's own tracing has decided


class RunRef(NamedTuple):
    id: int
    dag_id: str
    run_id: str


@dataclass(frozen=True, kw_only=True)
class Run:
    ref: RunRef
    state: str
    clear_number: int = 0
    run_type: str | None = None
    logical_date: datetime | None = None
    data_interval_start: datetime | None = None
    data_interval_end: datetime | None = None
    partition_key: str | None = None
    queued_at: datetime | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    changed_at: datetime
    triggered_by: str | None = None
    trace: Trace
    note_key: str = ""
    dag_version: str | None = None

    @property
    def finished(self) -> bool:
        return self.state in ("success", "failed")


@dataclass(kw_only=True, slots=True)
class Attempt:
    task_id: str
    map_index: int = -1
    try_number: int
    airflow_id: str | None = None
    region: tuple[str, int] | None = None  # Airflow 3.4's address of a loop pass or expansion
    outcome: str | None = None  # a finished state; None while it is still to come
    retrying: bool = False  # failed, and Airflow has or plans a later try
    tries_left: bool = False
    current: bool = True  # False once a later try has taken its place
    remarked: str | None = None  # the state that it was given after it had been archived
    active: bool = False  # started and not over: running, deferred or between pokes
    had_process: bool = False  # up to Airflow 3.3 this can be left from the previous try
    ended_by_trigger: bool = False
    queued_at: datetime | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    changed_at: datetime
    handover_due: datetime | None = None  # until when its process may still report
    operator: str | None = None
    hostname: str | None = None
    pool: str | None = None
    queue: str | None = None
    trace: Trace | None = None
    note_key: str = ""
    dag_version: str | None = None

    @property
    def state_now(self) -> str | None:
        """The finished state that Airflow shows for the task, if it is this attempt's."""
        return self.remarked or (self.outcome if self.current and not self.retrying else None)


@dataclass(frozen=True, kw_only=True)
class Action:
    """An entry in Airflow's event log: someone marked or cleared, or the scheduler gave up."""

    kind: str  # "mark", "clear" or "kill"
    at: datetime
    actor: str | None = None
    state: str | None = None
    task_ids: frozenset[str] | None = None  # None: the whole run
    map_index: int | None = None
    try_number: int | None = None
    error_type: str | None = None
    message: str | None = None

    def concerns(self, attempt: Attempt) -> bool:
        return (
            (self.task_ids is None or attempt.task_id in self.task_ids)
            and self.map_index in (None, attempt.map_index)
            and self.try_number in (None, attempt.try_number)
        )


@dataclass(frozen=True)
class Shape:
    """One version of a DAG."""

    upstream: Mapping[str, Sequence[str]] = field(default_factory=dict)
    recipients: Mapping[str, Sequence[str]] = field(default_factory=dict)
    timeout_sec: float | None = None


@dataclass(frozen=True, kw_only=True)
class RunView:
    """A run as just read. The functions query only when called."""

    run: Run
    attempts: Sequence[Attempt]  # earlier tries first
    notes: Mapping[str, Sequence[Note]]
    actions: Callable[[], Sequence[Action]]  # the latest first
    shape: Callable[[str | None], Shape]
    first_pokes: Callable[[], Mapping[str, datetime]]
