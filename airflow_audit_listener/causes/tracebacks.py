"""Reads back the tracebacks that Python has printed."""

import re
from collections.abc import Sequence

from .raised import Frame, Raised

_MARGIN = re.compile(r" +[|+](?: |$)")  # of an exception group
_MEMBER = re.compile(r" +\+(?:-\+)?-+(?: (\d+|\.\.\.) -+)?")
_FRAME = re.compile(r'  File "(.+)", line (\d+)(?:, in (.+))?')
_RAISED = re.compile(r"(?:[\w<>]+\.)*([A-Za-z_]\w*)(?:: ?(.*))?")
_GOES_ON = re.compile(r"\s+\S|[A-Z]+( \d+)?: ")
_LINKS = {"The above exception was the direct": True, "During handling of the above": False}
_MESSAGE_LINES = 10


def last_chain(lines: Sequence[str]) -> tuple[int, list[Raised]]:
    """The line on which the last chain ends, and that chain. Of a group, its first member."""
    chain: list[Raised] = []
    groups: list[Raised] = []
    frames: list[Frame] | None = None  # None between tracebacks
    is_named: bool | None = None  # None unless the next traceback belongs to this chain
    end, in_other_members = -1, False
    for number, printed in enumerate(lines):
        margin, member = _MARGIN.match(printed), _MEMBER.fullmatch(printed)
        in_other_members = in_other_members and bool(margin or member)
        line = printed[margin.end() :] if margin else printed
        if in_other_members:
            continue
        if member and member[1] == "1":
            groups, chain, frames = _joined(groups, chain, True), [], []
        elif member and groups:
            groups, chain, in_other_members = [], _joined(groups, chain, True), True
        elif frame := _FRAME.fullmatch(line):
            frames = frames or []
            frames.append(Frame(frame[1], int(frame[2]), frame[3] or "<module>", None))
        elif frames and line.startswith("    ") and frames[-1].line is None:
            frames[-1] = frames[-1]._replace(line=line.strip())
        elif frames is not None and (raised := _RAISED.fullmatch(line)):
            new = Raised(raised[1], _message(raised[2] or "", lines, number), frames)
            chain = [new] if is_named is None else _joined([new], chain, is_named)
            end, frames, is_named = number, None, None
        elif line.startswith(tuple(_LINKS)):
            is_named = next(named for words, named in _LINKS.items() if line.startswith(words))
    return end, _joined(groups, chain, True)


def _joined(outer: list[Raised], inner: list[Raised], is_named: bool) -> list[Raised]:
    return [*outer, *(one._replace(is_named=is_named) for one in inner[:1]), *inner[1:20]]


def _message(first: str, lines: Sequence[str], number: int) -> str:
    """Nothing marks its end, so only lines that plainly belong to it are taken."""
    taken = [first]
    for line in lines[number + 1 : number + _MESSAGE_LINES]:
        is_group = _MARGIN.match(line) or _MEMBER.match(line)
        if is_group or not (taken[-1].endswith(":") or _GOES_ON.match(line)):
            break
        taken.append(line)
    return "\n".join(taken)
