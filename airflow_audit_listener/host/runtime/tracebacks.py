"""An exception and its causes as one bounded text, whether it was caught or read from a log."""

from collections.abc import Sequence
from itertools import dropwhile
from pathlib import PurePath
from typing import Any, NamedTuple

from ...model.notes import MAX_MESSAGE, MAX_TRACEBACK
from ...plumbing.text import CUT
from ..config import PACKAGE_FOLDER
from ..secrets import redact

FRAMES = 15
CHAIN = 4


class Frame(NamedTuple):
    filename: str
    lineno: int | None
    name: str
    line: str | None


class Raised(NamedTuple):
    type_name: str
    message: str
    frames: Sequence[Frame]


def error_fields(chain: Sequence[Raised]) -> dict[str, Any]:
    """The fields of a note. The chain begins with what was raised last."""
    last = chain[0]
    sites = (f"{PurePath(frame.filename).name}:{frame.name}" for frame in last.frames[-1:])
    return {
        "error_type": redact(last.type_name, 250),
        "error_message": redact(last.message, MAX_MESSAGE),
        "error_site": next((redact(site, 250) for site in sites), None),
        "traceback": _traceback(chain[:CHAIN]),
    }


def _traceback(chain: Sequence[Raised]) -> str:
    # Not format_exception(): each message is redacted and cut by itself, so that a huge one
    # neither gets copied nor pushes out the frames.
    text = "\n\nThat led to:\n\n".join(map(_one_traceback, reversed(chain)))
    encoded = text.encode()
    if len(encoded) <= MAX_TRACEBACK:
        return text
    return CUT + encoded[20 - MAX_TRACEBACK :].decode(errors="ignore")


def _one_traceback(raised: Raised) -> str:
    frames = raised.frames[-FRAMES:]
    # The way in through Airflow is the same in every traceback, and carets wrap badly on a phone.
    own = list(dropwhile(lambda frame: frame.filename.startswith(PACKAGE_FOLDER), frames))
    stack = "".join(
        f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}\n'
        + (f"    {frame.line}\n" if frame.line else "")
        for frame in own or frames[-3:]
    )
    ending = redact(f"{raised.type_name}: {raised.message}")
    return f"Traceback (most recent call last):\n{redact(stack, MAX_TRACEBACK)}{ending}"
