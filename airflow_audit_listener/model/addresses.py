"""Mail addresses as people type them."""

import functools
import re
from collections.abc import Iterable

_NAME_OR_COMMENT = re.compile(r'"[^"]*"|\([^()]*\)')
_WORD = re.compile(r"[^\s,;<>\[\]]+")
_ADDRESS = re.compile(r"[\w.!#$%&'*+/=?^`{|}~-]{1,64}@[\w.-]{1,189}")


def parse_addresses(value: object) -> tuple[str, ...]:
    """The bare, lower-case addresses in a string or a list; none if any part is a template."""
    if isinstance(value, str):
        return _parse(value)
    return _parse(",".join(map(str, value))) if isinstance(value, Iterable) else ()


@functools.lru_cache(maxsize=1024)
def _parse(text: str) -> tuple[str, ...]:
    if "{{" in text or "{%" in text:
        return ()
    words = _WORD.findall(_NAME_OR_COMMENT.sub(_keep_if_address, text.lower()))
    addresses = (word.strip("'") for word in words)
    return tuple(dict.fromkeys(filter(_ADDRESS.fullmatch, addresses)))


def _keep_if_address(quoted: re.Match[str]) -> str:
    inner = quoted[0][1:-1]
    names_another = quoted.string[quoted.end() :].lstrip().startswith("<")
    return " " if names_another or "@" not in inner else f" {inner} "
