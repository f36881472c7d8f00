"""The event: one row of the journal, and of the tables in Snowflake."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar, get_args, get_type_hints

from .stored import Context, Details, Digits

START, END, OVERRIDE, CHANGE = "START", "END", "OVERRIDE", "CHANGE"
TABLES = ("attempts", "runs", "changes")
MAX_LINKS = 16  # of a span

# A field leaves the journal only if its type says for which table.
T = TypeVar("T")
CommonColumn = Annotated[T, "attempts", "runs", "changes"]
Column = Annotated[T, "attempts", "runs"]
AttemptColumn = Annotated[T, "attempts"]
RunColumn = Annotated[T, "runs"]
ChangeColumn = Annotated[T, "changes"]


def now() -> datetime:
    return datetime.now(UTC)


def seconds_between(first: datetime | None, last: datetime | None) -> float | None:
    if first is None or last is None or last < first:
        return None
    return (last - first).total_seconds()


def label_of(name: str, map_index: int | None) -> str:
    return name if map_index in (None, -1) else f"{name}[{map_index}]"


@dataclass(kw_only=True, slots=True)
class Event:
    """About a task attempt, a change or, with no `task_id`, one pass of a run."""

    audit_id: CommonColumn[str]
    attempt_id: Column[str]
    deployment: CommonColumn[str]
    dag_id: CommonColumn[str]
    task_id: AttemptColumn[str | None] = None
    run_id: Column[str]
    try_number: AttemptColumn[int | None] = None
    map_index: AttemptColumn[int | None] = None
    clear_number: RunColumn[int | None] = None
    phase: Column[str]
    status: Column[str]
    will_retry: AttemptColumn[bool | None] = None
    logical_date: Column[datetime | None] = None
    data_interval_start: Column[datetime | None] = None
    data_interval_end: Column[datetime | None] = None
    partition_key: Column[str | None] = None
    run_type: Column[str | None] = None
    event_time: CommonColumn[datetime]
    started_at: Column[datetime | None] = None
    ended_at: Column[datetime | None] = None
    duration_sec: Column[float | None] = None
    queued_sec: Column[float | None] = None
    run_delay_sec: AttemptColumn[float | None] = None
    error_type: Column[str | None] = None
    error_message: Column[str | None] = None
    operator: AttemptColumn[str | None] = None
    hostname: AttemptColumn[str | None] = None
    pool: AttemptColumn[str | None] = None
    queue: AttemptColumn[str | None] = None
    cpu_sec: AttemptColumn[float | None] = None
    peak_rss_mb: AttemptColumn[float | None] = None
    trace_id: Column[str | None] = None
    span_id: Column[str | None] = None
    source: Column[str]
    action: ChangeColumn[str | None] = None
    actor: CommonColumn[str | None] = None
    target: ChangeColumn[str | None] = None
    rows_written: AttemptColumn[int | None] = None
    details: CommonColumn[Details | None] = None
    next_due_at: RunColumn[datetime | None] = None
    dag_version: Column[str | None] = None
    bundle_name: Column[str | None] = None
    bundle_version: Column[str | None] = None
    owner: Column[str | None] = None

    seq: int = 0
    run_key: str
    pass_id: str  # the run's pass when this was journalled; a clear begins a new one
    airflow_id: str | None = None
    cause: str | None = None
    example: str | None = None  # of that cause, for people
    historic: bool = False  # from before we watched: a row, but no span, metric or mail
    context: Context = field(default_factory=Context)
    loaded_at: datetime | None = field(default=None, compare=False)  # into the journal
    is_tallied: bool | None = None  # in a seal; None where that follows from `seq`
    digits: Digits | None = None  # where its table could not hold all of it

    @property
    def table(self) -> str:
        return "changes" if self.phase == CHANGE else "runs" if self.is_run else "attempts"

    @property
    def is_run(self) -> bool:
        return self.task_id is None

    @property
    def is_final_failure(self) -> bool:
        return not self.is_run and self.status == "FAILED" and not self.will_retry

    @property
    def is_bad_news(self) -> bool:
        """A final failure, or a run that failed of itself."""
        return not self.historic and (self.is_final_failure or "unfinished" in self.context)

    @property
    def is_mapped(self) -> bool:
        return self.map_index not in (None, -1)

    @property
    def label(self) -> str:
        return label_of(self.task_id or self.dag_id, self.map_index)


def field_types(table: str | None = None) -> dict[str, Any]:
    """The plain type of each field of `Event`, or of those that are exported to this table."""
    declared = Event.__annotations__.items()
    own = {name for name, hint in declared if not table or table in get_args(hint)}
    hints = get_type_hints(Event).items()
    return {name: (get_args(hint) or [hint])[0] for name, hint in hints if name in own}
