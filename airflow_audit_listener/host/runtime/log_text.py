"""Finds in an attempt's log its last lines, and how it failed."""

import re
import signal
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from ...causes.children import hides_a_child
from ...causes.raised import Raised, wrapped
from ...causes.tracebacks import last_chain
from ...plumbing.text import without_split_words
from ..config import AIRFLOW
from ..secrets import redact
from . import child_output
from .child_output import FAILED, Record
from .logs import LINES, Tail
from .tracebacks import error_fields

_LINE_BYTES = 400
_RECORDS = 2000
_NO_LOG = Tail(missing="Airflow found none; the worker may be gone, or its upload late")

# Airflow 2 logs plain text.
_TRACEBACKS = re.compile(rf"{FAILED}\n(.*?)(?=^\[\d{{4}}-|\Z)", re.DOTALL | re.MULTILINE)
_RETURN_CODE = re.compile(r" - Task exited with return code (-?\d+)")


class _Ending:
    """An exception says more than the way in which its process then left."""

    def __init__(self) -> None:
        self.chain: list[Raised] = []
        self.exit_code: int | None = None
        self.records: deque[Record] = deque(maxlen=_RECORDS)

    def fields(self) -> dict[str, Any]:
        if self.chain:
            whole = [one._replace(message=without_split_words(one.message)) for one in self.chain]
            if not hides_a_child(wrapper := wrapped(whole)[-1].message):
                return error_fields(whole)
            records = (Record(source, without_split_words(text)) for source, text in self.records)
            return error_fields(whole, child_output.cause_in(records, wrapper))
        if not self.exit_code:
            return {}
        if self.exit_code > 0:
            message = f"The task's process left with exit code {self.exit_code}, and no exception"
            return {"error_type": "ProcessExited", "error_message": message}
        name = {one.value: one.name for one in signal.Signals}.get(-self.exit_code, "a signal")
        guess = ", which often means out of memory" * (name == "SIGKILL")
        return {"error_type": "Killed", "error_message": f"The task's process got {name}{guess}"}


def tail_of(chunks: Any) -> Tail:
    ending = _Ending()
    found = _entries(chunks, ending) if AIRFLOW.has_structured_logs else _text(chunks, ending)
    if not (lines := deque(_without_sources(found), maxlen=LINES)):
        return _NO_LOG
    # The task's own secrets are unknown here, and Airflow has masked only those that were whole.
    safe = [redact(without_split_words(line), _LINE_BYTES) for line in lines]
    return Tail(safe, error=ending.fields())


def _entries(entries: Iterable[Any], ending: _Ending) -> Iterator[str]:
    for entry in entries:
        if getattr(entry, "logger", None) == "py.warnings":  # repeated for every task in the file
            continue
        event, errors = str(entry.event), getattr(entry, "error_detail", None) or ()
        ending.records.append(child_output.record_of(dict(entry)))
        stamp = f"{entry.timestamp:%H:%M:%S} " if entry.timestamp else ""
        yield from f"{stamp}{event}".splitlines()
        for error in errors[:1]:
            yield f"{error.get('exc_type')}: {error.get('exc_value')}"
        if event == FAILED:
            ending.chain = list(child_output.chain_of(errors))
        elif event == "Task exited":
            ending.chain = [Raised("SystemExit", str(getattr(entry, "exit_code", "")), ())]
        elif event.startswith("Process terminated by signal"):
            ending.exit_code = getattr(entry, "signal", None)
        elif event == "Process exited abnormally":
            ending.exit_code = getattr(entry, "exit_code", None)


def _text(chunks: Any, ending: _Ending) -> Iterator[str]:
    for _host, whole in chunks[0]:
        text = whole[-child_output.TAIL_BYTES :]
        for chain in _TRACEBACKS.findall(text)[-1:]:
            ending.chain = last_chain(chain.splitlines())[1]
        ending.records += child_output.plain_records(text)
        for code in _RETURN_CODE.findall(text)[-1:]:
            ending.exit_code = int(code)
        # Of an exception Airflow 2 masks only the arguments. The mail has its own traceback.
        before, failed, after = text.rpartition(FAILED)
        lines = (before + failed or after).splitlines()
        yield from (line for line in lines if not line.startswith("  "))


def _without_sources(lines: Iterable[str]) -> Iterator[str]:
    """Airflow first lists where it looked, and marks groups for its UI."""
    in_sources = False
    for line in lines:
        if "::group::" in line or "::endgroup::" in line:
            in_sources = "Log message source details" in line
        elif line.strip() and not in_sources and not line.lstrip().startswith("*** "):
            yield line
