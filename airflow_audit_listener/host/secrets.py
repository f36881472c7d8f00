"""Redaction with Airflow's own maskers. Text that cannot be redacted is dropped."""

import re
import sys
from collections.abc import Iterable
from importlib import import_module

from ..plumbing.text import CUT, cleaned, fit
from .config import AIRFLOW

DROPPED = "[dropped: could not be redacted]"
MAX_VALUE = 1_000
_LONGEST_SECRET = 64_000
_URI_PASSWORD = re.compile(r"(://[^\s/:@]{0,250}:)[^\s/]{1,2000}@")
_NAMED_VALUE = re.compile(
    r"""\b(\w{1,100})['"]?\s?[=:]\s?(?=('[^']*'|"[^"]*"|(?:Bearer |Basic )?\S+))"""
)

if AIRFLOW.has_two_maskers:
    _MASKERS = ["airflow.sdk._shared.secrets_masker", "airflow._shared.secrets_masker"]
elif AIRFLOW.has_task_sdk:
    _MASKERS = ["airflow.sdk.execution_time.secrets_masker"]
else:
    _MASKERS = ["airflow.utils.log.secrets_masker"]


def _mask(text: str, name: str | None = None) -> str:
    for module in _MASKERS:
        text = (sys.modules.get(module) or import_module(module)).redact(text, name)
    return _URI_PASSWORD.sub(r"\1***@", text)


def _mask_every_form(text: str) -> str:
    """Cleaning a text, or putting it on one line as a subject does, can put a secret together."""
    text = _mask(text)
    if (clean := cleaned(text)) != text:
        text = _mask(clean)
    line = " ".join(text.split())
    return masked if line != text and (masked := _mask(line)) != line else text


def is_sensitive(name: str) -> bool:
    """Whether Airflow hides what has this name, such as "password"."""
    return _mask("?", name) != "?"


def without(text: str, secrets: Iterable[str]) -> str:
    """For text from a process whose masker we cannot ask."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***").replace(repr(secret)[1:-1], "***")
    return text


def without_named(text: str) -> str:
    """Masks the value in such as `password=...`."""
    return without(
        text, (value for name, value in _NAMED_VALUE.findall(text) if is_sensitive(name))
    )


def redact(value: object, max_bytes: int = MAX_VALUE) -> str:
    """Redact, then cut."""
    try:
        text = str(value)
        window = max_bytes + 2 * _LONGEST_SECRET
        if len(text) <= window:
            return fit(_mask_every_form(text), max_bytes)
        # The window's edge may have split a secret, so its end is dropped after masking.
        return fit(_mask_every_form(text[:window])[:-_LONGEST_SECRET] + CUT, max_bytes)
    except Exception:
        return DROPPED


def describe(error: BaseException) -> str:
    """One of our own errors, or a sink's, fit to log and to store."""
    # SQLAlchemy's own text would quote the statement and its values.
    text = " ".join(redact(getattr(error, "orig", None) or error).split())
    return f"{type(error).__name__}: {text}"
