"""An exception as redacted, bounded text."""

import traceback
from itertools import dropwhile
from pathlib import PurePath
from typing import Any

from ..host.config import PACKAGE_FOLDER
from ..host.secrets import redact
from ..notes import MAX_MESSAGE, MAX_TRACEBACK
from ..text import CUT

_FRAMES = 15
_CHAIN = 4


def describe_error(error: BaseException | str | None) -> dict[str, Any]:
    if not isinstance(error, BaseException):
        return {"error_message": redact(error, MAX_MESSAGE)} if error else {}
    frames = traceback.extract_tb(error.__traceback__, limit=-1)
    site = f"{PurePath(frames[0].filename).name}:{frames[0].name}" if frames else None
    return {
        "error_type": redact(type(error).__name__, 250),
        "error_message": redact(error, MAX_MESSAGE),
        "error_site": site and redact(site, 250),
        "traceback": _traceback(error),
    }


def _traceback(error: BaseException) -> str:
    # Not format_exception(): each message is redacted and cut by itself, so that a huge one
    # neither gets copied nor pushes out the frames.
    chain = [error]
    while len(chain) < _CHAIN and (cause := _cause(chain[-1])):
        chain.append(cause)
    text = "\n\nThat led to:\n\n".join(map(_one_traceback, reversed(chain)))
    encoded = text.encode()
    if len(encoded) <= MAX_TRACEBACK:
        return text
    return CUT + encoded[20 - MAX_TRACEBACK :].decode(errors="ignore")


def _cause(error: BaseException) -> BaseException | None:
    return error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _one_traceback(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__, limit=-_FRAMES)
    # The way in through Airflow is the same in every traceback, and carets wrap badly on a phone.
    own = list(dropwhile(lambda frame: frame.filename.startswith(PACKAGE_FOLDER), frames))
    stack = "".join(
        f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}\n    {frame.line}\n'
        for frame in own or frames[-3:]
    )
    heading = "Traceback (most recent call last):\n"
    return f"{heading}{redact(stack, MAX_TRACEBACK)}{type(error).__name__}: {redact(error)}"
