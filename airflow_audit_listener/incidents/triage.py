"""Sorts what a recipient is owed on one DAG and kind into news, repeats and recoveries. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from ..model.incidents import Incident, Silence
from ..model.notices import (
    COUNTED,
    DROPPED,
    PENDING,
    RECOVERY,
    REMINDER,
    RUN,
    SILENCED,
    TO_SEND,
    Item,
    Thread,
)
from ..model.routes import FAILED
from ..model.settings import Settings
from ..model.stored import Share
from ..plumbing.batching import grouped

RUNS_NAMED = 100


class Ledger(NamedTuple):
    """All that the decision for one recipient rests on."""

    items: Sequence[Item]  # unsent: those that are due, and the others of the same DAGs
    threads: Mapping[str, Thread]  # by topic
    incidents: Mapping[str, Incident]  # the latest, by topic
    recent: Sequence[tuple[str, datetime]]  # the form and time of each notice in the storm window


class Moment(NamedTuple):
    now: datetime
    settings: Settings
    silences: Sequence[Silence]  # until their end has been dealt with
    late_before: datetime
    is_catching_up: bool = False  # more that is late may be on its way
    hurried: bool = False


class Triage:
    """It changes the items that it is given, and may add to them."""

    def __init__(self, items: list[Item], ledger: Ledger, moment: Moment) -> None:
        self.items, self._ledger, self._moment, self._now = items, ledger, moment, moment.now
        recoveries = self._check_recoveries()
        if moment.silences:
            for item in (*self._unsent(RUN, REMINDER, SILENCED), *recoveries):
                self._silence(item)
        self.recoveries = [item for item in recoveries if item.due_at]
        self.news = self._set_repeats_apart()
        self._merge()
        for item in self._unsent(REMINDER, SILENCED):
            is_moot = item.form == SILENCED or item.kind != FAILED  # a failed run is never left out
            if is_moot and item.due_at and self._has_recovered(item) and not self.recoveries:
                item.state = DROPPED
        self.repeats = [item for item in self._unsent(REMINDER, SILENCED) if item.due_at]

    def take_repeats(self, *, all_of_them: bool) -> list[Item]:
        """If not all, those that have recovered."""
        parts = grouped(self.repeats, lambda item: all_of_them or self._has_recovered(item))
        self.repeats = parts[False]
        return parts[True]

    def _has_recovered(self, item: Item) -> bool:
        return all(map(self._is_resolved, item.topics))

    def _is_resolved(self, topic: str) -> bool:
        incident = self._ledger.incidents.get(topic)
        return bool(incident and incident.resolved_at)

    def _unsent(self, *forms: str) -> list[Item]:
        return [item for item in self.items if item.form in forms and item.state in TO_SEND]

    def _check_recoveries(self) -> list[Item]:
        """Those that still hold, and whose recipient believes the incident to be open."""
        found: dict[str, Item] = {}
        for item in filter(lambda item: item.due_at, self._unsent(RECOVERY)):
            (topic,), (cause,) = item.topics, item.causes
            thread, incident = self._ledger.threads.get(topic), self._ledger.incidents.get(topic)
            is_over = incident and incident.is_over(self._now)
            if is_over and thread and thread.is_open and topic not in found:
                tasks: dict[str, list[int]] = {task: [] for task in thread.tasks}
                item.causes = {cause: Share(example=thread.example, tasks=tasks)}
                found[topic] = item
            elif item.is_due(self._now):
                item.state = DROPPED
        return list(found.values())

    def _silence(self, item: Item) -> None:
        """What silences cover waits for their end, in an item of its own."""
        if not item.due_at or (item.form == RUN and not item.is_due(self._now)):
            return
        silences = [one for one in self._moment.silences if one.expires_at > item.first_at]
        parts: dict[bool, dict[str, Share]] = {True: {}, False: {}}
        for cause, share in item.causes.items():
            for task, seqs in share["tasks"].items():
                quiet = any(s.covers(item.dag_id, item.kind, cause, task) for s in silences)
                part = parts[quiet].setdefault(cause, Share(example=share["example"], tasks={}))
                part["tasks"][task] = seqs
        if not parts[True] or (parts[False] and item.form == RECOVERY):
            return
        if parts[False]:
            item.causes = parts[False]
            self.items.append(item := replace(item, id=None, causes=parts[True]))
        item.form = RECOVERY if item.form == RECOVERY else SILENCED
        item.state, item.due_at = PENDING, None

    def _set_repeats_apart(self) -> list[list[Item]]:
        """Returns the rest, by pass."""
        interval = timedelta(seconds=self._moment.settings.repeat_interval)
        reminders = {t: item.due_at for item in self._unsent(REMINDER) for t in item.topics}
        coming: dict[str, datetime] = {}  # topics in news that is yet to be sent

        def known_until(topic: str) -> datetime | None:
            thread = self._ledger.threads.get(topic)
            if thread and (thread.is_open or self._is_resolved(topic)):
                if until := reminders.get(topic):
                    return until
                if (until := thread.told_at + interval) > self._now:
                    return until
            return coming.get(topic)

        news = []
        due = (item for item in self._unsent(RUN) if item.is_due(self._now))
        for pass_id, items in grouped(due, lambda item: item.pass_id).items():
            topics = {topic for item in items for topic in item.topics}
            threads = filter(None, map(self._ledger.threads.get, topics))
            is_follow_up = any(thread.pass_id == pass_id for thread in threads)
            is_awaited = is_follow_up or any(item.is_by_hand for item in items)
            times = list(filter(None, map(known_until, topics)))
            if interval and len(times) == len(topics) and not is_awaited:
                for item in items:
                    item.form, item.state, item.due_at = REMINDER, PENDING, min(times)
            else:
                news.append(items)
                coming |= dict.fromkeys(topics, self._now + interval)
        return news

    def _merge(self) -> None:
        """The latest of like runs stands for all, so that what waits does not grow with them."""

        def likeness(item: Item) -> object:
            tasks = (
                (cause, task) for cause, share in item.causes.items() for task in share["tasks"]
            )
            about = frozenset(tasks if item.form == SILENCED else item.causes)
            return item.form, about, item.due_at is None

        in_order = sorted(self._unsent(REMINDER, SILENCED), key=lambda item: item.last_seq)
        for alike in grouped(in_order, likeness).values():
            *earlier, latest = alike
            run_ids = dict.fromkeys(run_id for item in alike for run_id in item.run_ids)
            latest.run_ids = list(run_ids)[-RUNS_NAMED:]
            latest.runs = sum(item.runs for item in alike)
            latest.first_at = min(item.first_at for item in alike)
            latest.due_at = min((item.due_at for item in alike if item.due_at), default=None)
            for item in earlier:
                item.state, item.run_ids = COUNTED, item.run_ids[-1:]
