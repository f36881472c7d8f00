"""The event: one row of the journal, and of the tables in Snowflake."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

START, END, OVERRIDE = "START", "END", "OVERRIDE"
MAX_LINKS = 16  # of a span


def now() -> datetime:
    return datetime.now(UTC)


def seconds_between(first: datetime | None, last: datetime | None) -> float | None:
    if first is None or last is None or last < first:
        return None
    return (last - first).total_seconds()


@dataclass(kw_only=True, slots=True)
class Event:
    """About a task attempt or, with no `task_id`, about one pass of a run."""

    audit_id: str
    attempt_id: str
    deployment: str
    dag_id: str
    task_id: str | None = None
    run_id: str
    try_number: int | None = None
    map_index: int | None = None
    clear_number: int | None = None
    phase: str
    status: str
    will_retry: bool | None = None
    logical_date: datetime | None = None
    data_interval_start: datetime | None = None
    data_interval_end: datetime | None = None
    partition_key: str | None = None
    run_type: str | None = None
    event_time: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None
    duration_sec: float | None = None
    queued_sec: float | None = None
    run_delay_sec: float | None = None
    error_type: str | None = None
    error_message: str | None = None
    operator: str | None = None
    hostname: str | None = None
    pool: str | None = None
    queue: str | None = None
    cpu_sec: float | None = None
    peak_rss_mb: float | None = None
    trace_id: str | None = None
    span_id: str | None = None
    source: str
    actor: str | None = None
    details: dict[str, Any] | None = None

    # The rest stays in the journal.
    seq: int = 0
    run_key: str
    pass_id: str  # the run's pass when this was journalled; a clear begins a new one
    airflow_id: str | None = None
    cause: str | None = None
    historic: bool = False  # from before we watched: a row, but no span, metric or mail
    context: dict[str, Any] = field(default_factory=dict)  # what spans and mail need besides

    @property
    def is_run(self) -> bool:
        return self.task_id is None

    @property
    def is_final_failure(self) -> bool:
        return not self.is_run and self.status == "FAILED" and not self.will_retry

    @property
    def label(self) -> str:
        mapped = self.map_index is not None and self.map_index >= 0
        return f"{self.task_id}[{self.map_index}]" if mapped else self.task_id or self.dag_id
