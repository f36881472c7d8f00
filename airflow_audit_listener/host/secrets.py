"""Redaction with Airflow's own maskers. Text that cannot be redacted is dropped."""

import functools
import math
import re
import sys
from collections.abc import Mapping
from importlib import import_module
from itertools import islice
from typing import Any

from ..text import CUT, fit
from .config import VERSION

DROPPED = "[dropped: could not be redacted]"
MAX_ITEMS = 100
MAX_VALUE = 1_000
_LONGEST_SECRET = 64_000
_URI_PASSWORD = re.compile(r"(://[^\s/:@]{0,250}:)[^\s/]{1,2000}@")

if VERSION >= (3, 1):  # the SDK and the core each keep their own list of secrets
    _MASKERS = ["airflow.sdk._shared.secrets_masker", "airflow._shared.secrets_masker"]
elif VERSION >= (3, 0):
    _MASKERS = ["airflow.sdk.execution_time.secrets_masker"]
else:
    _MASKERS = ["airflow.utils.log.secrets_masker"]


def _mask(text: str, name: str | None) -> str:
    for module in _MASKERS:
        text = (sys.modules.get(module) or import_module(module)).redact(text, name)
    return _URI_PASSWORD.sub(r"\1***@", text)


def redact(value: object, max_bytes: int = MAX_VALUE, name: str | None = None) -> str:
    """Redact, then cut. A sensitive `name`, such as "password", hides the whole value."""
    try:
        text = str(value)
        window = max_bytes + 2 * _LONGEST_SECRET
        if len(text) <= window:
            return fit(_mask(text, name), max_bytes)
        # The window's edge may have split a secret, so its end is dropped after masking.
        return fit(_mask(text[:window], name)[:-_LONGEST_SECRET] + CUT, max_bytes)
    except Exception:
        return DROPPED


def redact_data(value: Any, name: str | None = None, depth: int = 0) -> Any:
    """Any value as bounded, redacted JSON data."""
    nested = functools.partial(redact_data, depth=depth + 1)
    if name and redact("?", name=name) != "?":
        return "***"
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | float) and abs(value) < 2**63 and math.isfinite(value):
        return value if redact(value) == str(value) else "***"
    if isinstance(value, Mapping | list | tuple | set | frozenset):
        if depth >= 4:
            return CUT
        more = len(value) > MAX_ITEMS
        if isinstance(value, Mapping):
            pairs = islice(value.items(), MAX_ITEMS)
            kept = {redact(key, 250): nested(item, str(key)) for key, item in pairs}
            return {**kept, CUT: len(value) - MAX_ITEMS} if more else kept
        return [*map(nested, islice(value, MAX_ITEMS)), *([CUT] if more else [])]
    return redact(value)


def describe(error: BaseException) -> str:
    """One of our own errors, or a sink's, fit to log and to store."""
    # SQLAlchemy's own text would quote the statement and its values.
    text = " ".join(redact(getattr(error, "orig", None) or error).split())
    return f"{type(error).__name__}: {text}"
