"""Notes what recipients are owed. Whether and how they are told is for `plan`. No I/O."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import datetime, timedelta

from ..causes.names import example_of
from ..model.events import Event
from ..model.incidents import Incident, Silence
from ..model.notices import (
    PAUSED,
    PENDING,
    RECOVERY,
    REMINDER,
    RUN,
    SILENCED,
    UNSETTLED,
    Item,
    sink_of,
)
from ..model.stored import Share
from .audience import UNROUTED

_GATHER = timedelta(seconds=15)  # so that the causes that end in one run share a reply


class RunItems:
    """The items of one run, as its events come in."""

    def __init__(self, stored: Iterable[Item], now: datetime) -> None:
        self._now = now
        self._last = {(item.recipient, item.pass_id): item for item in stored}
        self._changed: dict[int, Item] = {}

    @property
    def changed(self) -> list[Item]:
        return list(self._changed.values())

    def fail(
        self, event: Event, recipient: str, tasks: Iterable[str], hold: timedelta | None
    ) -> None:
        """`hold` is None if the pass has ended."""
        item = self._last.get((recipient, event.pass_id))
        if not (item and self._may_change(item)):
            item = self._last[recipient, event.pass_id] = _item_for(event, recipient, item, hold)
        cause = event.cause or ""
        if cause not in item.causes:
            example = example_of(event.error_type or "", event.error_message)
            item.causes[cause] = Share(example=example, tasks={})
        for task in sorted(tasks):
            item.causes[cause]["tasks"].setdefault(task, []).append(event.seq)
        item.last_seq = max(item.last_seq, event.seq)
        item.is_by_hand |= bool(event.actor or event.context.get("by_hand"))
        self._changed[id(item)] = item

    def end(self, at: datetime) -> None:
        for item in filter(self._may_change, self._last.values()):
            item.due_at, self._changed[id(item)] = min(item.due_at or at, at), item

    def _may_change(self, item: Item) -> bool:
        """One that is stored and due may be on its way."""
        waits = item.state == PENDING and not (item.id and item.is_due(self._now))
        return item.form == RUN and (waits or item.state == PAUSED)


def _item_for(event: Event, recipient: str, earlier: Item | None, hold: timedelta | None) -> Item:
    due_at: datetime | None = event.event_time + (hold or timedelta())
    if earlier and hold is not None:  # they get one follow-up, at the run's end
        due_at = None
    return Item(
        sink=sink_of(recipient),
        recipient=recipient,
        dag_id=event.dag_id,
        run_key=event.run_key,
        pass_id=event.pass_id,
        first_seq=event.seq,
        last_seq=event.seq,
        first_at=event.event_time,
        runs=0 if earlier else 1,
        run_ids=[event.run_id],
        state=PAUSED if recipient == UNROUTED else PENDING,
        due_at=due_at,
    )


def recoveries(resolved: Iterable[Incident], sinks: Collection[str]) -> list[Item]:
    return [_recovery(one, to) for one in resolved for to in one.recipients if sink_of(to) in sinks]


def _recovery(incident: Incident, recipient: str) -> Item:
    assert incident.resolved_at
    assert incident.steady_at
    return Item(
        sink=sink_of(recipient),
        recipient=recipient,
        form=RECOVERY,
        dag_id=incident.dag_id,
        kind=incident.kind,
        causes={incident.cause: Share(example="", tasks={})},  # `plan` knows what they were told
        run_key=incident.id,
        pass_id=incident.occasion or incident.id,
        first_seq=incident.first_seq,
        last_seq=incident.first_seq,
        first_at=incident.resolved_at,
        due_at=incident.steady_at + _GATHER,
    )


def announcement(
    incident: Incident, latest: Item, ended: Collection[Silence], now: datetime
) -> Item | None:
    """An incident outlasts its silence. `latest` is the last item of one recipient that has it."""
    share = latest.causes[incident.cause]
    about = (incident.dag_id, incident.kind, incident.cause)
    if not any(one.covers(*about, task) for one in ended for task in share["tasks"]):
        return None
    if latest.state in UNSETTLED:
        is_waiting = latest.form == REMINDER and not latest.is_due(now)
        return replace(latest, form=SILENCED, due_at=now) if is_waiting else None
    again = replace(latest, id=None, form=SILENCED, causes={incident.cause: share}, runs=0)
    return replace(again, state=PENDING, due_at=now, sent_at=None, tried_at=None)
