"""The attempts that caused a run, as far as the journal has them."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy.engine import Connection

from .. import journal
from ..host.tables import triggers
from ..journal.schema import event
from ..model.events import START, Event
from ..model.snapshots import Run

MAX_PRODUCERS = 100
_TO_TRIGGER = timedelta(minutes=2)  # from the start of its task
_SKEW = timedelta(seconds=1)
_STARTS_AN_ATTEMPT = (event.c.phase == START) & event.c.task_id.is_not(None)


def read(db: Connection, run: Run) -> Sequence[Event]:
    if run.run_type in ("asset_triggered", "dataset_triggered"):
        starts = (_emitter(db, one) for one in triggers.asset_sources(db, run, MAX_PRODUCERS))
        return list({start.attempt_id: start for start in starts if start}.values())
    if not (run.may_be_from_operator and run.queued_at):
        return []
    just_before = event.c.event_time.between(run.queued_at - _TO_TRIGGER, run.queued_at + _SKEW)
    recent = journal.read(db, _STARTS_AN_ATTEMPT, just_before, brief=True)
    return [found] if (found := triggers.triggerer(db, run, recent)) else []


def _emitter(db: Connection, source: triggers.Source) -> Event | None:
    place = (event.c[name] == getattr(source, name) for name in triggers.Source._fields[:4])
    begun = (event.c.status == "RUNNING", event.c.event_time <= source.at + _SKEW)
    starts = journal.read(db, *place, *begun, brief=True)
    return max(starts, key=lambda start: start.event_time, default=None)
