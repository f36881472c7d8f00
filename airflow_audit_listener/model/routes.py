"""Routes: who hears of which incidents, as people write that in `[audit] routes`."""

import json
import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from .addresses import parse_addresses

FAILED = "failed"
WATCHED = BROKEN, MISSED, OVERDUE, VOLUME, WINDOW = (
    "broken",
    "missed",
    "overdue",
    "volume",
    "window",
)
KINDS = (FAILED, *WATCHED)
KIND_NAMES = {
    FAILED: "failed runs",
    BROKEN: "broken file",
    MISSED: "missed run",
    OVERDUE: "overdue",
    VOLUME: "unusual volume",
    WINDOW: "skipped window",
}
MAX_ROUTES = 1000
GLOB = re.compile(r"(?:[\w.*?-]|\[!?[\w.-]+\])+")

_KEYS = ("dag", "owner", "tag", "kinds", "to")
_CONNECTION = re.compile(r"[\w.-]{1,200}", re.ASCII)
_DISPLAY_NAME = re.compile(r'"[^"]*"\s*(?=<)')


class Route(NamedTuple):
    number: int
    to: tuple[str, ...]
    dag: tuple[str, ...] = ()  # of each condition, any one value will do
    owner: tuple[str, ...] = ()
    tag: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()

    def covers_dag(self, dag_id: str, tags: Collection[str]) -> bool:
        is_tagged = not self.tag or any(tag.strip().lower() in self.tag for tag in tags)
        return is_tagged and (not self.dag or matches(dag_id, self.dag))

    def covers_task(self, owner: str) -> bool:
        return not self.owner or any(one.lower() in self.owner for one in split_list(owner))

    def covers_kind(self, kind: str) -> bool:
        return not self.kinds or kind in self.kinds

    def __str__(self) -> str:
        given = (
            f"{key} {' or '.join(values)}" for key in _KEYS[:-1] if (values := getattr(self, key))
        )
        return f"route {self.number} ({', '.join(given) or 'everything'})"


def matches(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(name.lower(), glob) for glob in globs)


def parse_routes(text: str) -> tuple[tuple[Route, ...], list[str]]:
    """The good routes, and the faults of the others. No fault quotes a `to`: it may be a URL."""
    try:
        listed = json.loads(text)
    except (ValueError, RecursionError) as error:
        return (), [f"it is not JSON ({error})"]
    listed = listed if isinstance(listed, list) else [listed]
    routes, faults = [], [f"there are over {MAX_ROUTES} routes"] * (len(listed) > MAX_ROUTES)
    for number, written in enumerate(listed[:MAX_ROUTES], 1):
        try:
            routes.append(_route(number, written))
        except ValueError as fault:
            faults.append(f"route {number} {fault}")
    return tuple(routes), faults


def _route(number: int, written: object) -> Route:
    if not isinstance(written, dict):
        raise ValueError('is not an object such as {"dag": "sales_*", "to": ["a@example.com"]}')
    given = {key.strip().lower(): value for key, value in written.items()}
    if unknown := sorted(given.keys() - _KEYS):
        raise ValueError(f"has the key {unknown[0][:20]!r}, which is none of {', '.join(_KEYS)}")
    to = _values("to", given.pop("to", []))
    conditions = {key: tuple(map(str.lower, _values(key, one))) for key, one in given.items()}
    route = Route(number, tuple(one for typed in to for one in _recipients(typed)), **conditions)
    if not all(map(GLOB.fullmatch, route.dag)):
        raise ValueError("has a dag that is not a glob such as sales_*")
    if unknown := sorted(set(route.kinds) - set(KINDS)):
        raise ValueError(f"has the kind {unknown[0][:20]!r}, which is none of {', '.join(KINDS)}")
    return route


def _values(key: str, value: object) -> list[str]:
    listed: list[Any] = value if isinstance(value, list) else [value]
    is_text = all(isinstance(one, str) for one in listed)
    if not (found := is_text and split_list(_DISPLAY_NAME.sub("", ",".join(listed)))):
        raise ValueError(f"needs text, or a list of texts, for {key!r}")  # empty is not everything
    return found


def split_list(text: str) -> list[str]:
    return list(filter(None, map(str.strip, re.split("[,;]", text))))


def _recipients(typed: str) -> tuple[str, ...]:
    if _CONNECTION.fullmatch(typed):
        return (typed,)
    if "://" not in typed and (addresses := parse_addresses(typed)):
        return addresses
    raise ValueError("has a 'to' that is neither a mail address nor the id of a connection")
