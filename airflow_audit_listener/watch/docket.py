"""One look's changes to the watched incidents, and to what their recipients are owed."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.engine import Connection

from ..incidents import audience, owe
from ..incidents.track import follow
from ..journal import cursors, records
from ..journal.schema import thread
from ..model import ids
from ..model.incidents import RECOVERED, RUNS_NAMED, WHOLE_RUN, Incident, topic_of
from ..model.notices import REMINDER, RUN, Item, sink_of
from ..model.stored import Audience, Share
from .scene import Scene


class Finding(NamedTuple):
    dag_id: str
    kind: str
    cause: str
    evidence: str
    task: str = WHOLE_RUN
    run_id: str | None = None
    occasion: str | None = None  # that it shares with other DAGs
    due_at: datetime | None = None  # if others of its occasion are yet to come
    is_foretold: bool = False  # by another notice, so it needs none


class Docket:
    def __init__(self, scene: Scene, audience_of: Callable[[str], Audience]) -> None:
        self._scene, self._audience_of = scene, cache(audience_of)
        self._told_of = cache(self._read_told_of)
        found = records.read(scene.db, Incident, records.IS_OPEN, ~records.IS_FAILURE)
        self._open = {incident.topic: incident for incident in found}
        latest_first = sorted(found, key=lambda incident: incident.opened_at, reverse=True)
        self._began = {incident.occasion: incident.opened_at for incident in latest_first}
        self._changed: dict[str, Incident] = {}
        self._resolved: dict[str, Incident] = {}  # by topic
        self._items: list[Item] = []

    def open_of(self, *kinds: str) -> list[Incident]:
        return [incident for incident in self._open.values() if incident.kind in kinds]

    def find(self, dag_id: str, kind: str, cause: str) -> Incident | None:
        return self._open.get(topic_of(dag_id, kind, cause))

    def occur(self, finding: Finding) -> Incident:
        """Something has happened, for the first time or again."""
        incident = self.find(*finding[:3]) or self._begin(finding)
        if finding.run_id:
            incident.runs += 1
            incident.run_ids = [*incident.run_ids, finding.run_id][-RUNS_NAMED:]
        self._owe(incident, finding, RUN)
        return incident

    def persist(self, finding: Finding) -> None:
        """Something is so. The reminders of one occasion fall due together."""
        interval = timedelta(seconds=self._scene.settings.repeat_interval)
        if not (incident := self.find(*finding[:3])):
            self.occur(finding)
        elif interval and (began := self._began.get(incident.occasion)):
            since_due = (self._scene.now - began) % interval
            if incident.last_seen < self._scene.now - since_due:
                self._owe(incident, finding, REMINDER)

    def resolve(self, incident: Incident, ending: str = RECOVERED) -> None:
        incident.resolved_at, incident.ending = self._scene.now, ending
        self._resolved[incident.topic] = self._open.pop(incident.topic)
        self.change(incident)

    def change(self, incident: Incident) -> None:
        incident.is_archived, self._changed[incident.id] = False, incident

    def tell_newcomers(self) -> None:
        """Those whom a new or mended route names."""
        for one in self._open.values():
            if new := self._audience(one) - one.recipients.keys():
                one.recipients |= dict.fromkeys(new, one.id)
                self.change(one)
                again = Finding(one.dag_id, one.kind, one.cause, one.example)
                self._add_items(one, again, RUN, new, one.occasion)

    def save(self, db: Connection) -> bool:
        """Returns whether anything has changed."""
        recoveries = owe.recoveries(self._resolved.values(), cursors.read_all(db))
        records.save(db, self._items + recoveries)
        records.save(db, list(self._changed.values()))
        return bool(self._changed)

    def _begin(self, finding: Finding) -> Incident:
        scene, topic = self._scene, topic_of(*finding[:3])
        earlier = self._resolved.pop(topic, None)  # in this very look
        earlier = earlier or records.latest_incidents(scene.db, [topic]).get(topic)
        incident = self._open[topic] = Incident(
            id=ids.digest(topic, scene.now, earlier.id if earlier else None),
            topic=topic,
            deployment=scene.settings.deployment,
            dag_id=finding.dag_id,
            kind=finding.kind,
            cause=finding.cause,
            example=finding.evidence,
            opened_at=scene.now,
            last_seen=scene.now,
            first_seq=scene.new_seqs.stop,
            tasks={finding.task: (0, None, 0)},
            occasion=self._occasion(finding),
        )
        if earlier:
            follow(earlier, incident)
            self._changed[earlier.id] = earlier
        return incident

    def _occasion(self, finding: Finding) -> str:
        return finding.occasion or ids.digest(finding.dag_id, finding.kind, self._scene.now)

    def _owe(self, incident: Incident, finding: Finding, form: str) -> None:
        incident.example, incident.last_seen = finding.evidence, self._scene.now
        self.change(incident)
        recipients = self._audience(incident)
        incident.recipients |= dict.fromkeys(recipients, incident.id)
        if form == REMINDER:
            self._add_items(incident, finding, form, recipients, incident.occasion)
        elif not finding.is_foretold:
            recipients -= self._told_of(finding.occasion) if finding.occasion else set()
            self._add_items(incident, finding, form, recipients, self._occasion(finding))

    def _add_items(
        self, incident: Incident, finding: Finding, form: str, to: Iterable[str], occasion: str
    ) -> None:
        for recipient in sorted(to):
            share = Share(example=finding.evidence, tasks={task: [] for task in incident.tasks})
            item = Item(
                sink=sink_of(recipient),
                recipient=recipient,
                form=form,
                dag_id=incident.dag_id,
                kind=incident.kind,
                causes={incident.cause: share},
                run_key=incident.id,
                pass_id=occasion,
                first_seq=self._scene.new_seqs.stop,
                last_seq=self._scene.new_seqs.stop,
                first_at=self._scene.now,
                runs=int(bool(finding.run_id) and form == RUN),
                run_ids=[finding.run_id] if finding.run_id else [],
                due_at=finding.due_at or self._scene.now,
            )
            self._items.append(item)

    def _audience(self, incident: Incident) -> set[str]:
        dag = self._audience_of(incident.dag_id)
        tasks = [*dag["owners"], WHOLE_RUN] if WHOLE_RUN in incident.tasks else incident.tasks
        emails = {task: dag["recipients"].get(task, ()) for task in tasks}
        subject = audience.Subject(
            incident.dag_id, incident.kind, dag["tags"], dag["owners"], emails
        )
        return {recipient for recipient, _, _ in audience.reasons(subject, self._scene.settings)}

    def _read_told_of(self, occasion: str) -> set[str]:
        told = select(thread.c.recipient).filter_by(pass_id=occasion, is_open=True)
        return set(self._scene.db.execute(told).scalars())
