"""What task code gives us, as bounded and redacted JSON data.

Reading an object runs its owner's code, which may raise or never return. That costs only that one
value, and a few seconds at most.
"""

import math
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import islice
from pathlib import PosixPath
from typing import Any, TypeVar
from uuid import UUID

from ..host.secrets import MAX_VALUE, is_sensitive, redact
from ..plumbing.deadline import within
from ..plumbing.text import CUT, cleaned

T = TypeVar("T")

MAX_ITEMS = 100
_MAX_DEPTH = 4
_ITEMS_IN_ALL = 30_000  # more than fit in a hand-over
_SECONDS_IN_ALL = 3
_COLLECTIONS = (list, tuple, set, frozenset)
_NUMBERS = (int, float)
_RUN_NO_USER_CODE = {
    *(type(None), bool, *_NUMBERS, str, bytes, dict, *_COLLECTIONS),
    *(date, datetime, timedelta, Decimal, PosixPath, UUID),
}
_SHOWN_FIELD = re.compile(
    r"""\b(\w{1,100})(=|["']: )(?=(b?'(?:[^'\\]|\\.)*'|b?"(?:[^"\\]|\\.)*"|[^\s,)}>]+))"""
)


class Reader:
    """Its values share one allowance of time and of items."""

    def __init__(self, max_bytes: int = MAX_VALUE, seconds_each: float = 1) -> None:
        self._seconds_each = seconds_each
        self._max_bytes = max_bytes
        self._seconds_left: float = _SECONDS_IN_ALL
        self._items_left = _ITEMS_IN_ALL

    def call(self, read: Callable[[], T], otherwise: T) -> T:
        if self._seconds_left <= 0:
            return otherwise
        started = time.monotonic()
        try:
            return within(min(self._seconds_each, self._seconds_left), read)
        except (Exception, SystemExit):
            return otherwise
        finally:
            self._seconds_left -= time.monotonic() - started

    def text(self, value: object, max_bytes: int = MAX_VALUE) -> str:
        if type(value) is not str:
            value = self.call(lambda: str(value), _unreadable(value))
        return redact(value, max_bytes)

    def data(self, value: Any, depth: int = 0) -> Any:
        if type(value) not in _RUN_NO_USER_CODE:
            value = self.call(lambda: _as_builtin(value), _unreadable(value))
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, _NUMBERS) and abs(value) < 2**63 and math.isfinite(value):
            return value if redact(value) == str(value) else "***"
        if not isinstance(value, (dict, *_COLLECTIONS)):
            return redact(value, self._max_bytes)
        if depth >= _MAX_DEPTH or self._items_left <= 0:
            return CUT
        self._items_left -= min(len(value), MAX_ITEMS)
        more = len(value) > MAX_ITEMS
        if not isinstance(value, dict):
            items = list(islice(value, MAX_ITEMS))
            return [*(self.data(item, depth + 1) for item in items), *[CUT] * more]
        kept = {}
        for key, item in list(islice(value.items(), MAX_ITEMS)):
            name = self.text(key, 250)
            kept[name] = "***" if is_sensitive(name) else self.data(item, depth + 1)
        return {**kept, CUT: "more items"} if more else kept


def _unreadable(value: object) -> str:
    return f"[unreadable {type(value).__name__}]"


def _as_builtin(value: Any) -> Any:
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    if isinstance(value, Mapping):
        return dict(islice(value.items(), MAX_ITEMS + 1))
    if isinstance(value, _COLLECTIONS):
        return list(islice(value, MAX_ITEMS + 1))
    for kind in _NUMBERS:
        if isinstance(value, kind):
            return kind(value)
    return _without_sensitive_fields(value)


def _without_sensitive_fields(value: Any) -> str:
    """An object's text shows its fields, by name or in a form of its own."""
    text = cleaned(str(value))
    names = [field.name for field in fields(value)] if is_dataclass(value) else []
    names += [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    secrets = [getattr(value, name, None) for name in names[:MAX_ITEMS] if is_sensitive(name)]
    shown = _SHOWN_FIELD.findall(text[: 10 * MAX_VALUE])
    secrets += [content for name, _, content in shown if is_sensitive(name)]
    for secret in sorted(map(str, filter(None, secrets)), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
