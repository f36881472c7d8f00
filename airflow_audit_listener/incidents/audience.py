"""Who may hear of which task. No I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from ..model.events import Event
from ..model.incidents import WHOLE_RUN
from ..model.routes import FAILED
from ..model.settings import Settings

UNROUTED = "?"  # stands for whoever a bad route or address means, until it is mended


class Subject(NamedTuple):
    """What routes can ask about."""

    dag_id: str
    kind: str
    tags: Collection[str]
    owners: Mapping[str, str]
    emails: Mapping[str, Iterable[str]]  # of each task in question


def reasons(subject: Subject, settings: Settings) -> Iterator[tuple[str, str, str]]:
    """Each recipient and task, and why they hear of it."""
    routes = [
        (route, str(route))
        for route in settings.routes
        if route.covers_kind(subject.kind) and route.covers_dag(subject.dag_id, subject.tags)
    ]
    for task, addresses in subject.emails.items():
        yield from ((address, task, "the task's email") for address in addresses)
        yield from ((address, task, "[audit] email_to") for address in settings.email_to)
        for route, name in routes:
            if route.covers_task(subject.owners.get(task, "")):
                yield from ((recipient, task, name) for recipient in route.to)


def has_bad_routes(settings: Settings) -> bool:
    return not settings.problems.keys().isdisjoint(("email_to", "routes"))


def of_failure(event: Event, settings: Settings) -> dict[str, set[str]]:
    """The tasks that each recipient hears of."""
    known = event.context
    own = {event.task_id or WHOLE_RUN: list(known.get("recipients", ()))}
    emails = known.get("unfinished") or own
    subject = Subject(event.dag_id, FAILED, known.get("tags", ()), known.get("owners", {}), emails)
    audience = defaultdict(set)
    for recipient, task, _ in reasons(subject, settings):
        audience[recipient].add(task)
    if has_bad_routes(settings):
        audience[UNROUTED].update(emails)
    return audience
