"""Which requests took effect, judged by a thing before and after them. It does no I/O."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from ..model.changes import ABSENT, API_EFFECT, CLI_EFFECT, PRESENT, Request, Thing

UNKNOWN = "unknown"  # the state in which a DAG appeared
_PROMPT = timedelta(seconds=2)


class Step(NamedTuple):
    verb: str
    request: Request | None
    state: str  # that it leaves


def steps(before: Thing, after: Thing, asked: Sequence[Request], seen_at: datetime) -> list[Step]:
    """`before` was seen at `seen_at`. What was asked by then, and not done, has likely failed."""
    differs = before.state not in (after.state, UNKNOWN) or bool(before.fields_changed_in(after))
    unspent = [one for one in asked if not before.asked_at or one.at > before.asked_at]
    possible = [one for one in unspent if one.at > seen_at - _patience(one)]
    named = [one for one in possible if one.name]
    found = _replay(before, after, [one for one in named if one.at > seen_at - _PROMPT])
    if not differs and all(step.verb == "update" for step in found):
        return []
    # Values only decide between requests, since one may send more than it updates.
    unchecked = (one._replace(values={}) for one in reversed(possible))
    for request in (*reversed(named), *sorted(unchecked, key=lambda one: not one.name)):
        found = found or _replay(before, after, [request])
    return found or [Step(_verb(before.state, after.state), None, after.state)]


def _patience(request: Request) -> timedelta:
    return CLI_EFFECT if request.via.startswith("cli_") else API_EFFECT


def _replay(before: Thing, after: Thing, requests: Sequence[Request]) -> list[Step]:
    found, state = [], before.state
    for request in requests:
        if result := _result(state, request.verb):
            found.append(Step(_verb(state, result), request, result))
            state = result
    while found and not _fits(found[-1], after):
        found.pop()
    return found


def _result(state: str, verb: str) -> str | None:
    """None if Airflow would refuse it, or have nothing to do."""
    if verb == "set" or verb == ("create" if state == ABSENT else "update"):
        return PRESENT
    if state in (ABSENT, verb) or verb == "create":
        return None
    if verb == "toggle":
        return "unpause" if state in ("pause", UNKNOWN) else "pause"
    return ABSENT if verb == "delete" else verb


def _fits(step: Step, after: Thing) -> bool:
    sent = step.request.values if step.request else {}
    agrees = all(after.fields.get(name, value) == value for name, value in sent.items())
    return step.state == after.state and agrees


def _verb(before: str, after: str) -> str:
    if after == PRESENT:
        return "create" if before == ABSENT else "update"
    return "delete" if after == ABSENT else after
