"""The pure steps from events to notices, joined by dictionaries in place of the journal."""

import heapq
import itertools
from collections import defaultdict, deque
from dataclasses import replace
from datetime import timedelta

from airflow_audit_listener.incidents import audience, owe, plan
from airflow_audit_listener.incidents.track import Tracker
from airflow_audit_listener.incidents.triage import Ledger, Moment
from airflow_audit_listener.model.notices import STATE_ONCE_SENT, TO_SEND, sink_of

from .history import at, number_of

LATE = timedelta(minutes=2)


class Inbox:
    def __init__(self):
        self.unsent = defaultdict(dict)  # by DAG and id
        self.agenda = []  # a heap of times and DAGs
        self.threads, self.recent, self.notices = {}, deque(), []


class World:
    def __init__(self, settings):
        self.settings, self.now, self.began_at = settings, at(), at()
        self.tracker, self.inboxes = Tracker([], {}), defaultdict(Inbox)
        self.down, self.silences = set(), []
        self._numbers = itertools.count(1)

    def journal(self, events):
        """The events of one run, up to its end."""
        items = owe.RunItems([], self.now)
        for event in events:
            event.seq = next(self._numbers)
            if event.is_bad_news:
                incident = self.tracker.fail(event, number_of(event.run_id))
                for recipient, tasks in audience.of_failure(event, self.settings).items():
                    items.fail(event, recipient, tasks, timedelta(seconds=600))
                    incident.recipients[recipient] = event.run_key
            elif event.status == "SUCCESS" and self.tracker.awaits(event):
                self.tracker.succeed(event, number_of(event.run_id), event.event_time)
        items.end(events[-1].event_time)
        resolved, self.tracker.resolved = self.tracker.resolved, []
        sinks = {sink_of(to) for incident in resolved for to in incident.recipients}
        self._save(items.changed + owe.recoveries(resolved, sinks))

    def wait(self, seconds):
        """The clock stops whenever something may be due."""
        end = self.now + timedelta(seconds=seconds)
        while True:
            for recipient, inbox in list(self.inboxes.items()):
                self._round(recipient, inbox)
            if self.now == end:
                return
            times = (inbox.agenda[0][0] for inbox in self.inboxes.values() if inbox.agenda)
            soonest = self.now + timedelta(seconds=max(5, seconds / 100 if self.down else 0))
            self.now = min(end, max(soonest, min(times, default=end)))

    def _round(self, recipient, inbox):
        dags = set()
        while inbox.agenda and inbox.agenda[0][0] <= self.now:
            dags.add(heapq.heappop(inbox.agenda)[1])
        while inbox.recent and inbox.recent[0][1] <= self.now - plan.STORM_WINDOW:
            inbox.recent.popleft()
        items = sorted((i for dag in dags for i in inbox.unsent[dag].values()), key=lambda i: i.id)
        ledger = Ledger(items, inbox.threads, self.tracker.latest, inbox.recent)
        late_before = max(self.now - LATE, self.began_at) - timedelta(microseconds=1)
        decision = plan.decide(ledger, Moment(self.now, self.settings, self.silences, late_before))
        self._save(decision.changed)
        for notice in decision.notices if recipient not in self.down else ():
            self._save([replace(one, state=STATE_ONCE_SENT[notice.form]) for one in notice.items])
            after = plan.threads_after(notice, inbox.threads)
            inbox.threads |= {thread.topic: thread for thread in after}
            inbox.recent.append((notice.form, self.now))
            told = {topic: replace(incident) for topic, incident in notice.incidents.items()}
            inbox.notices.append((self.now, notice._replace(incidents=told)))
        for dag in dags:
            if any(item.is_due(self.now) for item in inbox.unsent[dag].values()):
                heapq.heappush(inbox.agenda, (self.now, dag))

    def _save(self, items):
        for item in items:
            item.id, inbox = item.id or next(self._numbers), self.inboxes[item.recipient]
            if item.state not in TO_SEND:
                inbox.unsent[item.dag_id].pop(item.id, None)
                continue
            inbox.unsent[item.dag_id][item.id] = item
            if item.due_at:
                heapq.heappush(inbox.agenda, (item.due_at, item.dag_id))
