"""An exception and its causes as one bounded text, whether it was caught or read from a log."""

from collections.abc import Sequence
from itertools import dropwhile
from typing import Any

from ...causes.raised import Raised, root_of, wrapped
from ...model.notes import MAX_MESSAGE, MAX_TRACEBACK
from ...plumbing.text import CUT
from ..config import PACKAGE_FOLDER
from ..secrets import redact

_FRAMES = 15
_CHAIN = 4


def error_fields(chain: Sequence[Raised], beneath: Sequence[Raised] = ()) -> dict[str, Any]:
    """The fields of a note. `beneath` is a truer account than the chain's, such as a child's."""
    root = root_of(beneath or chain)
    layers = [*wrapped(chain), *wrapped(beneath)] if beneath else wrapped(chain)
    shown = [*layers[:-1][: _CHAIN - 1], layers[-1], *(() if beneath else chain[len(layers) :])]
    return {
        "error_type": redact(root.type_name, 250),
        "error_message": redact(root.message, MAX_MESSAGE),
        "error_site": root.site and redact(root.site, 250),
        "traceback": _traceback(shown[:_CHAIN]),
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
    frames = raised.frames[-_FRAMES:]
    # The way in through Airflow is the same in every traceback, and carets wrap badly on a phone.
    own = list(dropwhile(lambda frame: frame.filename.startswith(PACKAGE_FOLDER), frames))
    stack = "".join(
        f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}\n'
        + (f"    {frame.line}\n" if frame.line else "")
        for frame in own or frames[-3:]
    )
    ending = redact(f"{raised.type_name}: {raised.message}")
    heading = "Traceback (most recent call last):\n" if stack else ""
    return heading + redact(stack, MAX_TRACEBACK) + ending
