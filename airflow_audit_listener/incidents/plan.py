"""The one decision of what a recipient is told, and when, on any channel. No I/O, and no clock."""

from collections.abc import Mapping, Sequence
from copy import copy
from datetime import datetime, timedelta
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from ..model import ids
from ..model.notices import (
    DEFERRED,
    HELD,
    RECOVERY,
    REMINDER,
    ROLL_UP,
    RUN,
    SUMMARY,
    TO_SEND,
    Item,
    Notice,
    Thread,
)
from ..plumbing.batching import grouped
from .triage import Ledger, Moment, Triage

STORM_WINDOW = timedelta(minutes=5)
POLL = timedelta(seconds=2)
_PAUSES_IN_A_STORM = {REMINDER: STORM_WINDOW, RECOVERY: timedelta(seconds=30)}
_BACK_OFF = (timedelta(seconds=5), timedelta(minutes=15))
_DAG_AND_KIND = attrgetter("dag_id", "kind")

Group = Sequence[Item]  # what would make one notice, but for a storm


class Decision(NamedTuple):
    changed: list[Item]  # to store, whatever becomes of the notices
    notices: list[Notice]
    again_at: datetime | None  # when to look again at what is due now


def decide(ledger: Ledger, moment: Moment) -> Decision:
    plan = _Plan(ledger, moment)
    if not (moment.is_catching_up and any(map(plan.is_late, plan.due()))):
        plan.tell_news()
        plan.tell_recoveries()
        plan.remind()
    before = {item.id: item for item in ledger.items}
    changed = [item for item in plan.items() if item != before.get(item.id)]
    tries = (max(_next_try(item), moment.now + POLL) for item in plan.due())
    return Decision(changed, plan.notices, min(tries, default=None))


def threads_after(notice: Notice, before: Mapping[str, Thread]) -> list[Thread]:
    """What the recipient knows once it is sent."""
    after: dict[str, Thread] = {}
    new_alert = None
    for item in notice.items:
        for topic, share in zip(item.topics, item.causes.values(), strict=True):
            if not (incident := notice.incidents.get(topic)):
                continue
            old = after.get(topic) or (before[topic] if _is_open(before, topic) else None)
            new_alert = new_alert or (None if old else incident.id)
            after[topic] = Thread(
                id=ids.digest(notice.recipient, topic),
                recipient=notice.recipient,
                topic=topic,
                is_open=not incident.is_over(notice.decided_at),
                told_at=notice.decided_at,
                pass_id=item.pass_id if item.form == RUN else old.pass_id if old else "",
                alert=old.alert if old else str(new_alert),
                example=share["example"],
                tasks=sorted({*share["tasks"], *(old.tasks if old else ())}),
                message_id=old.message_id if old else None,
                subject=old.subject if old else None,
            )
    return list(after.values())


def _is_open(threads: Mapping[str, Thread], topic: str) -> bool:
    return topic in threads and threads[topic].is_open


def _next_try(item: Item) -> datetime:
    """The pause of a deferred item grows with its age."""
    assert item.due_at
    if item.state != DEFERRED or not item.tried_at:
        return item.due_at
    return item.tried_at + min(max(item.tried_at - item.due_at, _BACK_OFF[0]), _BACK_OFF[1])


class _Plan:
    def __init__(self, ledger: Ledger, moment: Moment) -> None:
        self._ledger, self._moment, self._now = ledger, moment, moment.now
        self._limit = moment.settings.email_storm_limit
        by_dag = grouped(map(copy, ledger.items), _DAG_AND_KIND)
        self._dags = {key: Triage(items, ledger, moment) for key, items in by_dag.items()}
        self._told: set[str] = set()  # the topics in these notices
        self.notices: list[Notice] = []

    def items(self) -> list[Item]:
        return [item for dag in self._dags.values() for item in dag.items]

    def due(self) -> list[Item]:
        return [item for item in self.items() if item.state in TO_SEND and item.is_due(self._now)]

    def is_late(self, item: Item) -> bool:
        return item.state != HELD and item.is_due(self._moment.late_before)

    def tell_news(self) -> None:
        """Only news counts against the storm limit."""
        news = self._ready([group for dag in self._dags.values() for group in dag.news])
        news.sort(key=lambda group: group[0].first_seq)
        recent = [form for form, _ in self._ledger.recent if form in (RUN, ROLL_UP)]
        in_storm = ROLL_UP in recent or any(group[0].state == HELD for group in news)
        if sum(self.is_late(group[-1]) for group in news) > 1:
            self._send(SUMMARY, news)
        elif self._limit and in_storm and not recent:
            self._send(ROLL_UP, news)
        else:
            room = 0 if in_storm else max(0, self._limit - len(recent))
            room = room if self._limit else len(news)
            for group in news[:room]:
                self._send(RUN, [group])
            self._hold(news[room:])

    def tell_recoveries(self) -> None:
        """News that is going out says itself what has recovered."""
        dags = self._dags.values()
        untold = [
            [one for one in dag.recoveries if one.topics[0] not in self._told] for dag in dags
        ]
        self._pace(RECOVERY, self._ready(untold))

    def remind(self) -> None:
        newest_first = [dag.repeats[::-1] for dag in self._dags.values()]
        self._pace(REMINDER, self._ready(newest_first))

    def _pace(self, form: str, groups: Sequence[Group]) -> None:
        """A notice for each DAG, or one for all where that would be too many."""
        recent = [at for sent, at in self._ledger.recent if sent == form]
        if not self._limit or len(groups) + len(recent) <= self._limit:
            for group in groups:
                self._send(form, [group])
        elif all(at + _PAUSES_IN_A_STORM[form] <= self._now for at in recent):
            self._send(form, groups)
        else:
            self._hold(groups)

    def _ready(self, groups: Sequence[Group]) -> list[Group]:
        """What one occasion, such as an outage, does to several DAGs is one group."""
        alike = grouped(filter(self._is_ready, groups), lambda group: group[0].pass_id)
        return [list(chain(*some)) for some in alike.values()]

    def _is_ready(self, group: Group) -> bool:
        due = (item for item in group if item.is_due(self._now))
        return any(self._moment.hurried or _next_try(item) <= self._now for item in due)

    def _hold(self, groups: Sequence[Group]) -> None:
        for item in chain(*groups):
            if item.is_due(self._now):
                item.state = HELD

    def _send(self, form: str, groups: Sequence[Group]) -> None:
        """A notice takes along the repeats that have recovered, and a delayed one takes all."""
        if not (items := list(chain(*groups))):
            return
        takes_all = form in (ROLL_UP, SUMMARY) or (form == RUN and self.is_late(items[0]))
        for key in dict.fromkeys(map(_DAG_AND_KIND, items)) if form != REMINDER else ():
            items += self._dags[key].take_repeats(all_of_them=takes_all)
        topics, known = {topic for item in items for topic in item.topics}, self._ledger.incidents
        self._told |= topics
        incidents = {topic: known[topic] for topic in topics if topic in known}
        self.notices.append(Notice(form, items, incidents, self._now))
