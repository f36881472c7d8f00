"""What the journal holds of one run, and the events about to be added."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

from ..causes.names import cause_of, example_of
from ..model import ids
from ..model.events import OVERRIDE, START, Event, seconds_between
from ..model.settings import Settings
from ..model.snapshots import Action, Run
from ..model.stored import Details

HINT_PATIENCE = timedelta(seconds=3)  # hints are stored a moment after their hook
_OWN_TO_A_ROW = ("actor", "details", "cause", "example", "rows_written")


@dataclass(frozen=True)
class Look:
    """When a run is looked at, with which settings, and how far back that may reach."""

    settings: Settings
    now: datetime
    watching_since: datetime
    pruned_until: datetime | None = None
    backfill: bool = False


@dataclass(slots=True)
class Entry:
    """One attempt, or one pass of the run."""

    first: Event
    last: Event
    overrides: list[Event] = field(default_factory=list)

    @property
    def start(self) -> Event | None:
        return self.first if self.first.phase == START else None

    @property
    def is_open(self) -> bool:
        return self.last.phase == START

    def shows(self, state: str | None) -> bool:
        return self.last.status.lower() == state and not self.last.will_retry


class Draft:
    def __init__(self, run_key: str, known: Iterable[Event], look: Look, reuse: int = 0) -> None:
        """`reuse` tells this run from earlier ones that had all its ids."""
        self.run_key = run_key
        self.reuse = (reuse,) if reuse else ()
        self.look = look
        self.passes: dict[str, Entry] = {}
        self.attempts: dict[str, Entry] = {}
        self.added: list[Event] = []
        self.marks: list[Action] = []  # behind those that are added
        self.pass_id = ""
        for event in known:
            self._enter(event)

    def _enter(self, event: Event) -> None:
        entries = self.passes if event.is_run else self.attempts
        entry = entries.get(event.attempt_id) or Entry(event, event)
        entries[event.attempt_id], entry.last = entry, event
        if event.phase == OVERRIDE:
            entry.overrides.append(event)
        self.pass_id = event.pass_id

    def blank(self, run: Run, attempt_id: str, **fields: Any) -> Event:
        """The fields that all rows of an attempt or pass share; `add` makes a row of it."""
        this_pass = self.passes.get(self.pass_id)  # it keeps its name if `deployment` is changed
        return Event(
            audit_id="",
            phase="",
            status="",
            source="",
            event_time=self.look.now,
            attempt_id=attempt_id,
            deployment=(this_pass.first if this_pass else self.look.settings).deployment,
            dag_id=run.ref.dag_id,
            run_id=run.ref.run_id,
            run_key=self.run_key,
            pass_id=self.pass_id,
            clear_number=run.clear_number,
            run_type=run.run_type,
            logical_date=run.logical_date,
            data_interval_start=run.data_interval_start,
            data_interval_end=run.data_interval_end,
            partition_key=run.partition_key,
            **fields,
        )

    def add(
        self, base: Event, phase: str, status: str, at: datetime, *, hooked: bool, **fields: Any
    ) -> Event:
        if mark := fields.pop("mark", None):
            self.marks.append(mark)
        # An attempt can be overridden many times, so the change is part of that id.
        change: tuple[str, datetime] | tuple[()] = ()
        if phase == OVERRIDE:
            if entry := (self.passes if base.is_run else self.attempts).get(base.attempt_id):
                at = max(at, entry.last.event_time + timedelta(microseconds=1))
            change = (status, at)
        unshared: dict[str, Any] = dict.fromkeys(_OWN_TO_A_ROW) | {"context": {}}
        event = replace(
            base,
            audit_id=ids.digest(base.attempt_id, phase, *change),
            phase=phase,
            status=status,
            event_time=at,
            pass_id=self.pass_id,
            source="backfill" if self.look.backfill else "listener" if hooked else "reconciler",
            historic=self.look.backfill or at < self.look.watching_since,
            **(unshared | fields),
        )
        event.duration_sec = seconds_between(event.started_at, event.ended_at)
        if mark and not mark.actor:
            event.details = (event.details or Details()) | Details(marked=True)
        if event.error_type:
            event.cause = cause_of(event.error_type, event.error_message, event.context.get("site"))
            event.example = example_of(event.error_type, event.error_message)
            named = Details(cause=event.cause, example=event.example)
            event.details = (event.details or Details()) | named
        self._enter(event)
        self.added.append(event)
        return event

    def root_span(self, trace_id: str | None) -> str | None:
        roots = (entry.first for entry in reversed(self.passes.values()))
        return next((root.span_id for root in roots if root.trace_id == trace_id), None)

    def was_pruned(self, at: datetime) -> bool:
        until = self.look.pruned_until
        return not self.look.backfill and until is not None and at <= until

    def lacks_end(self, entry: Entry | None, at: datetime) -> bool:
        return entry.is_open if entry else not self.was_pruned(at)

    def can_tell_change(self, entry: Entry | None, mark: Action | None) -> bool:
        """If its END was pruned, only a mark since then shows that the state has changed."""
        return bool(entry or (mark and not self.was_pruned(mark.at)))

    @property
    def has_open_start(self) -> bool:
        return any(entry.is_open for entry in (*self.passes.values(), *self.attempts.values()))
