"""Incidents, and the silences that keep them quiet."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from hashlib import sha256

from .routes import FAILED, matches
from .stored import Place, Span

WHOLE_RUN = ""  # in place of a task id
RUNS_NAMED = 50  # of one incident

# How an incident ends, in the words of its notice.
RECOVERED, ENDED = "Recovered", "Ended"
REMOVED, WAS_PAUSED, UNWATCHED = "Removed from Airflow", "Paused", "No longer watched"


def topic_of(dag_id: str, kind: str, cause: str) -> str:
    """What an incident shares with its earlier and later occurrences."""
    return sha256(f"{dag_id} {kind} {cause}".encode()).hexdigest()[:32]  # `ids.digest` is slower


def likeness(kind: str, cause: str, example: str) -> str:
    """What DAGs with the same trouble share. A watched kind's cause is too broad for that."""
    return cause if kind == FAILED else example


@dataclass(kw_only=True, slots=True)
class Incident:
    id: str
    topic: str
    deployment: str
    dag_id: str
    kind: str
    cause: str
    example: str
    opened_at: datetime
    last_seen: datetime
    resolved_at: datetime | None = None
    runs: int = 0
    run_ids: list[str] = field(default_factory=list)  # of a watched kind: the latest
    first_seq: int
    tasks: dict[str, Place] = field(default_factory=dict)  # that have yet to succeed
    recipients: dict[str, str] = field(default_factory=dict)  # each with their latest run's key
    occasion: str = ""  # of a watched kind: those that share one are told together
    gaps: list[Span] = field(default_factory=list)  # of a `window`: what no run covers yet
    ending: str = RECOVERED
    steady_sec: float = 0  # if it keeps coming back: how long a recovery must hold to be told
    is_latest: bool = True  # of its topic
    is_archived: bool = False  # as it now stands
    archived_as: str | None = None  # the id of its latest row

    @property
    def event_time(self) -> datetime:
        return self.resolved_at or self.last_seen

    @property
    def steady_at(self) -> datetime | None:
        return self.resolved_at and self.resolved_at + timedelta(seconds=self.steady_sec)

    def is_over(self, now: datetime) -> bool:
        return self.steady_at is not None and self.steady_at <= now


@dataclass(kw_only=True, slots=True)
class Silence:
    id: int | None = None
    dag: str
    task: str = "*"
    kind: str | None = None
    cause: str | None = None  # with one, it is of that incident alone, and `dag` is no glob
    reason: str
    created_by: str
    created_at: datetime
    expires_at: datetime
    is_over: bool = False  # and what it kept quiet has been looked at again

    def covers(self, dag_id: str, kind: str, cause: str | None, task_id: str) -> bool:
        if self.cause is not None:
            return (self.dag, self.kind, self.cause) == (dag_id, kind, cause)
        is_named = matches(dag_id, self.dag.split(",")) and matches(task_id, self.task.split(","))
        return is_named and self.kind in (None, kind)
