"""One transaction's changes to what recipients are owed."""

from collections.abc import Collection
from datetime import timedelta

from sqlalchemy import func, select
from sqlalchemy.engine import Connection

from ..journal import cursors, records, schema
from ..model.events import END, Event, now
from ..model.incidents import Incident
from ..model.notices import Item
from ..model.settings import Settings
from ..plumbing.batching import grouped
from . import audience, owe
from .track import Tracker


class Books:
    """Use it inside `lease.writing`: channels change items too."""

    def __init__(self, db: Connection, settings: Settings, run_keys: Collection[str]) -> None:
        self._db, self._settings = db, settings
        self.stored = records.among(db, Item, "run_key", run_keys)
        by_run = grouped(self.stored, lambda item: item.run_key)
        self._runs = {key: owe.RunItems(by_run[key], now()) for key in run_keys}
        event = schema.event.c
        ends = select(event.pass_id, func.min(event.seq)).group_by(event.pass_id)
        ends = ends.where(event.run_key.in_(run_keys), event.task_id.is_(None), event.phase == END)
        self._ended_at_seq = {pass_id: seq for pass_id, seq in db.execute(ends)}  # noqa: C416

    def fail(self, event: Event, incident: Incident | None, but_for: Collection[str] = ()) -> None:
        has_ended = self._ended_at_seq.get(event.pass_id, event.seq) < event.seq
        hold = None if has_ended else timedelta(seconds=self._settings.email_hold)
        for recipient, tasks in audience.of_failure(event, self._settings).items():
            if recipient not in but_for:
                self._runs[event.run_key].fail(event, recipient, tasks, hold)
                if incident:
                    incident.recipients[recipient] = event.run_key

    def end(self, event: Event) -> None:
        self._runs[event.run_key].end(event.event_time)

    def save(self, tracker: Tracker) -> bool:
        """Returns whether anything has changed."""
        items = [item for run in self._runs.values() for item in run.changed]
        items += owe.recoveries(tracker.resolved, cursors.read_all(self._db))
        records.save(self._db, items)
        records.save(self._db, list(tracker.changed.values()))
        return bool(items or tracker.changed)
