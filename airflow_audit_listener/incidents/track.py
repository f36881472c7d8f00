"""Opens, counts and resolves incidents. No I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta

from ..causes.names import example_of
from ..model import ids
from ..model.events import Event
from ..model.incidents import RECOVERED, REMOVED, WHOLE_RUN, Incident, topic_of
from ..model.routes import FAILED
from ..model.stored import Place

_SHORT_SPELL = timedelta(hours=4)
_SHORT_SPELL_IN_RUNS = 3.5
_LEAST_STEADY = timedelta(minutes=5)


def topic_in(failure: Event) -> str:
    return topic_of(failure.dag_id, FAILED, failure.cause or "")


class Tracker:
    def __init__(self, latest: Iterable[Incident], counted: Mapping[tuple[str, str], int]) -> None:
        """`counted` has the `seq` of the last failure so far, by run key and cause."""
        self.latest = {incident.topic: incident for incident in latest}
        self.changed: dict[str, Incident] = {}
        self.resolved: list[Incident] = []
        self._counted = dict(counted)
        self._awaited: dict[tuple[str, str], dict[str, Incident]] = defaultdict(dict)  # by task
        for incident in self.latest.values():
            for task in incident.tasks:
                self._awaited[incident.dag_id, task][incident.id] = incident

    def fail(self, event: Event, run_number: int) -> Incident:
        incident = self.latest.get(topic_in(event))
        if not incident or incident.resolved_at:
            incident = self._open(event, incident)
        run = (event.run_key, incident.cause)
        incident.runs += self._counted.get(run, 0) < incident.first_seq
        self._counted[run] = event.seq
        incident.opened_at = min(incident.opened_at, event.event_time)
        incident.last_seen = max(incident.last_seen, event.event_time)
        task, place = event.task_id or WHOLE_RUN, _place(event, run_number, event.event_time)
        known = incident.tasks.get(task, place)
        newest = known if _is_older(place, known) else place
        incident.tasks[task] = (newest[0], newest[1], max(known[2], place[2]))
        self._awaited[event.dag_id, task][incident.id] = incident
        return self._change(incident)

    def awaits(self, event: Event) -> bool:
        return bool(self._awaited.get((event.dag_id, event.task_id or WHOLE_RUN)))

    def succeed(self, event: Event, run_number: int, at: datetime) -> None:
        task, place = event.task_id or WHOLE_RUN, _place(event, run_number, at)
        for incident in list(self._awaited[event.dag_id, task].values()):
            failure = incident.tasks[task]
            if not _is_older(place, failure) and place[2] >= failure[2]:
                self._let_go(incident, task, at)

    def keep_only(self, incident: Incident, tasks: Collection[str], at: datetime) -> None:
        """The other tasks have been removed, so they will never succeed."""
        for task in incident.tasks.keys() - tasks:
            self._let_go(incident, task, at)
            incident.ending = RECOVERED if incident.tasks else REMOVED

    def _open(self, event: Event, earlier: Incident | None) -> Incident:
        incident = self.latest[topic_in(event)] = Incident(
            id=ids.digest("incident", event.audit_id, event.event_time),
            topic=topic_in(event),
            deployment=event.deployment,
            dag_id=event.dag_id,
            kind=FAILED,
            cause=event.cause or "",
            example=example_of(event.error_type or "", event.error_message),
            opened_at=event.event_time,
            last_seen=event.event_time,
            first_seq=event.seq,
        )
        if earlier:
            follow(earlier, incident)
            self.changed[earlier.id] = earlier
        return incident

    def _let_go(self, incident: Incident, task: str, at: datetime) -> None:
        del incident.tasks[task], self._awaited[incident.dag_id, task][incident.id]
        if not incident.tasks:
            incident.resolved_at = max(at, incident.last_seen)
            self.resolved.append(incident)
        self._change(incident)

    def _change(self, incident: Incident) -> Incident:
        incident.is_archived, self.changed[incident.id] = False, incident
        return incident


def follow(earlier: Incident, incident: Incident) -> None:
    """The topic is back."""
    earlier.is_latest = False
    incident.recipients = dict(earlier.recipients)  # some may still await a recovery
    incident.steady_sec = _steady(earlier, incident.opened_at).total_seconds()


def _place(event: Event, run_number: int, at: datetime) -> Place:
    # A run that was triggered for a future date must not outrank every run until then.
    date = event.data_interval_end or event.logical_date
    return run_number, min(date, at).timestamp() if date else None, at.timestamp()


def _is_older(one: Place, other: Place) -> bool:
    (number, date, _), (other_number, other_date, _) = one, other
    if number == other_number or not (date and other_date) or date == other_date:
        return number < other_number
    return date < other_date


def _steady(earlier: Incident, back_at: datetime) -> timedelta:
    """A cause that is soon back has to stay away twice as long before we say that it is over."""
    assert earlier.resolved_at
    spell, before = back_at - earlier.resolved_at, timedelta(seconds=earlier.steady_sec)
    between_runs = earlier.resolved_at - earlier.last_seen
    if spell > max(_SHORT_SPELL, _SHORT_SPELL_IN_RUNS * between_runs, before):
        return timedelta()
    return max(2 * spell, before, _LEAST_STEADY)
