"""What Airflow's tables say of a run, in the same form on every Airflow version."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from .events import Event
from .notes import Note
from .stored import Details

Seat = tuple[str, int]  # a task and Airflow's own index, which all its tries share
Stamp = tuple[Any, ...]  # a seat, and what changes whenever an attempt in it moves on


class Trace(NamedTuple):
    trace_id: str
    span_id: str
    sampled: bool | None = None  # None unless Airflow's own tracing has decided


class Code(NamedTuple):
    dag_version: str | None = None
    bundle_name: str | None = None
    bundle_version: str | None = None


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
    triggered_in: str | None = None  # such as "ui" or "operator", where Airflow says so
    trace: Trace
    note_keys: Mapping[str, str] = field(default_factory=dict)  # of the hints, by state
    dag_version_id: str | None = None
    pinned: Code = field(default_factory=Code)  # what the run itself says; a clear can rewrite it
    id_may_be_reused: bool = False  # by a run that is made again, with nothing to tell them apart

    @property
    def note_key(self) -> str:
        return self.note_keys.get(self.state, "")

    @property
    def may_be_from_operator(self) -> bool:
        return self.triggered_in == "operator" if self.triggered_in else self.run_type == "manual"

    @property
    def finished(self) -> bool:
        return self.state in ("success", "failed")


@dataclass(kw_only=True, slots=True)
class Attempt:
    task_id: str
    map_index: int = -1
    try_number: int
    airflow_id: str | None = None
    region: tuple[str, int] | None = None  # Airflow 3.4's address of an iteration or expansion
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
    dag_version_id: str | None = None

    @property
    def seat(self) -> Seat:
        return self.task_id, self.region[1] if self.region else self.map_index

    @property
    def state_now(self) -> str | None:
        """The finished state that Airflow shows for the task, if it is this attempt's."""
        return self.remarked or (self.outcome if self.current and not self.retrying else None)


@dataclass(frozen=True, kw_only=True)
class Action:
    """An entry in Airflow's event log: someone stepped in, or the scheduler gave up."""

    kind: str  # "trigger", "mark", "clear" or "kill"
    at: datetime
    actor: str | None = None
    state: str | None = None
    task_id: str | None = None  # None: the whole run
    map_index: int | None = None
    try_number: int | None = None
    via: str | None = None
    note: str | None = None
    only_failed: bool = False
    names_the_run: bool = True  # else it may be about another run of the DAG
    error_type: str | None = None  # None for a kill that only tells that the process was gone
    message: str | None = None
    may_be_echo: bool = False  # a kill that also follows when the task's process dies


class Actions:
    """A run's actions, found in a time that does not grow with their number."""

    def __init__(self, actions: Iterable[Action] = ()) -> None:
        self._by_target = defaultdict(list)
        for action in actions:
            self._by_target[action.kind, action.task_id, action.map_index].append(action)
        self._kinds = {kind for kind, *_ in self._by_target}

    def on(self, attempt: Attempt | None, kind: str) -> list[Action]:
        """Those that reach this attempt, or else the run itself. The earliest comes first."""
        if kind not in self._kinds:
            return []
        found = list(self._by_target.get((kind, None, None), ()))
        if attempt:
            for index in (None, attempt.map_index):
                own = self._by_target.get((kind, attempt.task_id, index), ())
                found += [one for one in own if one.try_number in (None, attempt.try_number)]
        return sorted(found, key=lambda action: action.at)

    def anywhere(self, kind: str) -> list[Action]:
        found = (one for key, some in self._by_target.items() if key[0] == kind for one in some)
        return sorted(found, key=lambda action: action.at)


@dataclass(frozen=True)
class DagVersion:
    upstream: Mapping[str, Sequence[str]] = field(default_factory=dict)
    recipients: Mapping[str, Sequence[str]] = field(default_factory=dict)
    timeout_sec: float | None = None
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)  # each one's tasks
    triggers: Mapping[str, str] = field(default_factory=dict)  # the DAG that a task starts
    owners: Mapping[str, str] = field(default_factory=dict)  # of every task
    tags: Sequence[str] = ()
    schedule: str = "{}"  # as JSON, for `timetables`


@dataclass(frozen=True, kw_only=True)
class RunView:
    """A run as just read. The functions query only when called."""

    run: Run
    attempts: Sequence[Attempt]  # earlier tries first
    is_partial: bool = False  # it has only the seats that have changed, of a run that goes on
    notes: Mapping[str, Sequence[Note]]
    actions: Callable[[], Actions]
    dag: Callable[[str | None], DagVersion]
    first_pokes: Callable[[], Mapping[str, datetime]]
    producers: Callable[[], Sequence[Event]] = tuple  # the STARTs of the attempts that caused it
    is_triggered_by_hand: Callable[[], bool] = bool  # in the UI or the CLI
    next_due_at: Callable[[], datetime | None] = lambda: None
    code: Callable[[str | None], Code] = lambda _: Code()  # of a DAG version
    conf: Callable[[], Details] = Details
    trigger: Callable[[], Action | None] = lambda: None
