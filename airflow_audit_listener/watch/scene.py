"""What every kind looks at."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy.engine import Connection

from ..model.events import Event
from ..model.settings import Settings
from ..model.watched import BACKFILL, SCHEDULED, Listed, RunTimes, Scheduling, Watched


class Scene(NamedTuple):
    db: Connection
    now: datetime
    settings: Settings
    listed: Mapping[str, Listed]
    watched: Mapping[str, Watched]
    unfinished: Mapping[str, Sequence[RunTimes]]  # by DAG, those that are running first
    scheduling: Scheduling
    new_seqs: range  # the events since the last look

    @property
    def grace(self) -> timedelta:
        return timedelta(seconds=self.settings.watch_grace)

    @property
    def has_settled(self) -> bool:
        """A scheduler lives, and has had the time to make up for any outage."""
        since = self.scheduling.live_since
        return since is not None and since + self.grace < self.now

    def steady_since(self, dag_id: str) -> datetime | None:
        return self.watched[dag_id].steady_since if dag_id in self.watched else None


def is_about_the_past(run: Event) -> bool:
    """A backfill, or a run that began when its successor was already due."""
    is_behind = run.next_due_at and run.started_at and run.next_due_at <= run.started_at
    return run.run_type == BACKFILL or bool(run.run_type == SCHEDULED and is_behind)
