"""Chains of exceptions, and the one among them that is the real cause."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePath
from typing import NamedTuple

_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib\w*/python\d|^<frozen ")
_CONTROL_FLOW = ("CancelledError", "StopIteration", "StopAsyncIteration", "GeneratorExit", "Empty")
_ADDRESS = re.compile(r"host='([^']{1,250})', port=(\d+)")


class Frame(NamedTuple):
    filename: str
    lineno: int | None
    name: str
    line: str | None


class Raised(NamedTuple):
    """In a chain, which begins with what was raised last, each follows the one that it led to."""

    type_name: str
    message: str
    frames: Sequence[Frame] = ()
    is_named: bool = False  # by that one, in `raise ... from` or as a member of its group

    @property
    def frame(self) -> Frame | None:
        """Where it left the user's own code, if it passed through any."""
        own = [frame for frame in self.frames if not _LIBRARY.search(frame.filename)]
        return next(reversed(own or self.frames), None)

    @property
    def site(self) -> str | None:
        return f"{PurePath(frame.filename).name}:{frame.name}" if (frame := self.frame) else None


def wrapped(chain: Sequence[Raised]) -> list[Raised]:
    """The start of the chain, as far as each only wraps the next."""
    found = [chain[0]]
    for outer, inner in pairwise(chain):
        if not (inner.is_named or _raises_instead(outer, inner)):
            break
        found.append(inner)
    return found


def _raises_instead(outer: Raised, inner: Raised) -> bool:
    """A handler that breaks by itself, as a fallback may, has a fault of its own."""
    if not (outer.frames and inner.frames):
        return False
    raiser, catcher = outer.frames[-1], inner.frames[0]
    is_handler = (raiser.filename, raiser.name) == (catcher.filename, catcher.name)
    return is_handler and (raiser.line or "raise").startswith("raise")


def root_of(chain: Sequence[Raised]) -> Raised:
    """The innermost error, with the way to it and the host that only wrappers name."""
    layers = wrapped(chain)
    depth = max(n for n, one in enumerate(layers) if not n or one.type_name not in _CONTROL_FLOW)
    root, wrappers = layers[depth], layers[:depth]
    frames = [frame for one in (*wrappers, root) for frame in one.frames]
    address = next(filter(None, (_ADDRESS.search(one.message) for one in wrappers)), None)
    where = f" at {address[1]}:{address[2]}" if address and address[1] not in root.message else ""
    return Raised(root.type_name, root.message + where, frames)
