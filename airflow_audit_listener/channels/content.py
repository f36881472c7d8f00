"""What a notice says, in the same words on every channel."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy.engine import Connection

from ..causes.names import example_of
from ..host.runtime import links
from ..model import ids
from ..model.events import Event
from ..model.incidents import ENDED, RECOVERED, Incident, topic_of
from ..model.notices import RECOVERY, REMINDER, RUN, SILENCED, SUMMARY, Item, Notice, seqs_of
from ..model.routes import FAILED, KIND_NAMES
from ..plumbing.text import count_of, one_line, span_of_time, time_of
from . import digest
from .digest import Digest


@dataclass
class Section:
    """One incident, as far as this recipient may hear of it."""

    topic: str
    dag_id: str
    kind: str
    cause: str
    example: str
    incident: Incident | None  # None for mail that was planned before there were incidents
    at: datetime
    tasks: Counter[str] = field(default_factory=Counter)  # each with its number of failures
    runs: int = 0
    run_ids: list[str] = field(default_factory=list)
    seq: int | None = None  # of a failure in the latest run

    @property
    def url(self) -> str:
        latest = self.run_ids and links.run_path(self.dag_id, self.run_ids[-1])
        return links.url(latest or links.dag_path(self.dag_id))

    @property
    def incident_url(self) -> str:
        return links.incident_url(self.incident.id) if self.incident else ""

    @property
    def outcome(self) -> str:
        """Empty while it is open."""
        if not (self.incident and (at := self.incident.resolved_at)):
            return ""
        lasted = span_of_time((at - self.incident.opened_at).total_seconds())
        doubt = "" if self.incident.is_over(self.at) else ", but it keeps coming back"
        return f"{self.incident.ending} on {time_of(at)} UTC, after {lasted}{doubt}"

    def name_tasks(self, most: int) -> str:
        names = [task + f" × {n:,}" * (n > 1) for task, n in self.tasks.items() if task]
        return _listed(names[:most], len(names) - most, "more task")

    def name_runs(self, most: int) -> str:
        named = self.run_ids[-most:]
        return _listed(named, self.runs - len(named), "earlier run")


@dataclass
class Content:
    notice: Notice
    id: str  # changes only if the content does, so a repeat is known for one and news is not
    sections: list[Section]
    digest: Digest | None  # of its run, if it tells of one DAG's failures

    @property
    def since(self) -> datetime:
        return min(item.first_at for item in self.notice.items)

    @property
    def ends_silence(self) -> bool:
        return self.notice.form == REMINDER and any(i.form == SILENCED for i in self.notice.items)

    @property
    def is_of_failures(self) -> bool:
        return all(section.kind == FAILED for section in self.sections)

    @property
    def has_recovered(self) -> bool:
        return all(section.outcome for section in self.sections)

    @property
    def headline(self) -> str:
        form, runs = self.notice.form, self.notice.runs
        dag_ids = {section.dag_id for section in self.sections}
        dags = count_of(len(dag_ids), "DAG")
        named = dags if len(dag_ids) > 1 else one_line(self.sections[0].dag_id, 70)
        if form == RECOVERY:
            endings = {section.incident.ending for section in self.sections if section.incident}
            return f"{next((e for e in (RECOVERED, ENDED) if e in endings), 'Closed')}: {named}"
        if not self.is_of_failures:
            kinds = dict.fromkeys(KIND_NAMES[section.kind] for section in self.sections)
            why = " after a silence" if self.ends_silence else " reminder" * (form == REMINDER)
            return f"{named}{why}: {', '.join(kinds)}"
        if self.ends_silence:
            return f"{named} still failing after a silence"
        if form == REMINDER:
            return f"{named} reminder: {count_of(runs or 1, 'more run')} failed"
        if self.digest:
            failed = self.digest.failed_tasks
            what = count_of(failed, "task") if failed else "run"
            return f"{named} {one_line(window_of(self.digest.run), 50)}: {what} failed"
        if form == SUMMARY:
            return f"{count_of(runs or 1, 'run')} failed in {dags} while notices were held up"
        return f"{count_of(runs or 1, 'more run')} failed in {dags}"

    @property
    def title(self) -> str:
        if self.digest:
            leading = self.digest.leading
            example = example_of(leading.error_type or "", leading.error_message)
        else:
            example = self.sections[0].example
        is_over = self.has_recovered and self.notice.form != RECOVERY
        return f"{self.headline}{', since recovered' * is_over} - {one_line(example, 100)}"


def read(db: Connection, notice: Notice) -> Content:
    form, items, lead = notice.form, notice.items, notice.items[0]
    ended = sorted(one.resolved_at for one in notice.incidents.values() if one.resolved_at)
    others, of_run = items, None
    is_of_one_dag = all((item.dag_id, item.kind) == (lead.dag_id, FAILED) for item in items)
    if form in (RUN, REMINDER) and is_of_one_dag:
        of_run = digest.read(db, [item for item in items if _is_same_pass(item, lead)])
    identity: list[str | int | datetime | None] = [notice.recipient]
    if form == RUN and of_run:
        identity += [of_run.last.audit_id, of_run.last.event_time]
        others = [item for item in items if item.form != RUN]
    identity += [part for item in others for part in (item.id, item.last_seq, item.first_at)]
    return Content(notice, ids.digest(*identity, *ended), sections_of(items, notice), of_run)


def _is_same_pass(item: Item, lead: Item) -> bool:
    return (item.pass_id, item.form) == (lead.pass_id, lead.form)


def sections_of(items: Iterable[Item], notice: Notice) -> list[Section]:
    """Those that are open come first, and of those the cause that has the most runs."""
    sections: dict[str, Section] = {}
    for item in sorted(items, key=lambda item: item.last_seq):
        # In the order in which they failed, since MySQL does not keep that of a JSON object's keys.
        for cause, share in sorted(item.causes.items(), key=lambda pair: seqs_of(pair[1])):
            topic = topic_of(item.dag_id, item.kind, cause)
            about = (item.dag_id, item.kind, cause, share["example"], notice.incidents.get(topic))
            section = sections.setdefault(topic, Section(topic, *about, notice.decided_at))
            tasks = sorted(share["tasks"].items(), key=lambda pair: pair[1])
            section.tasks |= Counter({task: len(seqs) or 1 for task, seqs in tasks})
            section.runs += item.runs
            if item.kind != FAILED and item.form != RECOVERY:
                section.example = share["example"]  # the latest evidence
            section.run_ids += [one for one in item.run_ids if [one] != section.run_ids[-1:]]
            section.seq = min(seqs_of(share), default=section.seq)
    weights: Counter[str] = Counter()
    for section in sections.values():
        weights[section.cause] += section.runs
    return sorted(sections.values(), key=lambda one: (bool(one.outcome), -weights[one.cause]))


def window_of(event: Event) -> str:
    start, end = event.data_interval_start or event.logical_date, event.data_interval_end
    if event.partition_key or not start:
        return event.partition_key or re.sub(r":\d\d\.\d{6}\+00:00\w*$", "", event.run_id)
    return f"{time_of(start)} to {time_of(end)}" if end and end != start else time_of(start)


def _listed(names: list[str], unnamed: int, noun: str) -> str:
    return ", ".join(names) + (f" and {count_of(unnamed, noun)}" if unnamed > 0 else "")
