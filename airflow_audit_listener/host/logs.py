"""Log tails, through Airflow's log reader.

They are read in a child process with limits on time and memory, because a log backend may hang or
load a whole log at once.
"""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from ..events import Event
from .config import VERSION, flag
from .secrets import describe, redact

LINES = 40
_LINE_BYTES = 400
_FILE_TAIL_BYTES = 256_000
_SECONDS_PER_LOG = 4
_SECONDS_TO_READ = 6
_SECONDS_TO_START = 20
_MEMORY_BYTES = 512 * 2**20


class Tail(NamedTuple):
    lines: Sequence[str] = ()
    missing: str | None = None  # why there are no lines


TOO_SLOW = Tail(missing="reading it took too long")


def read_tails(events: Sequence[Event]) -> dict[str, Tail]:
    """A tail for each attempt id. Never raises: mail goes out without a log."""
    tails = {event.attempt_id: TOO_SLOW for event in events}
    if not events:
        return tails
    names = ("attempt_id", "airflow_id", "dag_id", "run_id", "task_id", "map_index", "try_number")
    wanted = json.dumps([{name: getattr(event, name) for name in names} for event in events])
    try:
        output = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=wanted.encode(),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=_SECONDS_TO_START + _SECONDS_TO_READ,
        ).stdout
    except (subprocess.TimeoutExpired, OSError) as error:
        output = getattr(error, "output", None) or b""
    for line in output.split(b"\n")[:-1]:
        if line.startswith(b'["tail"'):  # Airflow logs to the same stream
            _, attempt_id, lines, missing = json.loads(line)
            tails[attempt_id] = Tail(lines, missing)
    return tails


class _Overdue(BaseException):
    """Not an Exception, which log handlers would swallow."""


def _serve(wanted: list[dict[str, Any]]) -> None:
    import psutil
    from airflow.utils.log.log_reader import TaskLogReader

    def overdue(*_: object) -> None:
        raise _Overdue

    reader = TaskLogReader()
    limit = psutil.Process().memory_info().vms + _MEMORY_BYTES
    resource.setrlimit(resource.RLIMIT_DATA, (limit, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    signal.signal(signal.SIGALRM, overdue)
    deadline = time.monotonic() + _SECONDS_TO_READ
    queue = deque(wanted)
    with TemporaryDirectory() as scratch:
        _read_only_file_tails(reader.log_handler, Path(scratch))
        while queue and (left := deadline - time.monotonic()) > 0:
            attempt = queue.popleft()
            try:
                signal.setitimer(signal.ITIMER_REAL, min(left, _SECONDS_PER_LOG))
                tail = _tail(reader, attempt)
                signal.setitimer(signal.ITIMER_REAL, 0)
            except _Overdue:
                tail = TOO_SLOW
            print("\n" + json.dumps(["tail", attempt["attempt_id"], *tail]), flush=True)
            # Remote logs are uploaded after the task's state is stored.
            if tail.missing and flag("logging", "remote_logging") and left > 2:
                queue.append(attempt)
                time.sleep(1 / len(queue))


def _read_only_file_tails(handler: Any, scratch: Path) -> None:
    """Airflow reads a local log from its start, so it is shown a copy of the end."""
    read_local = getattr(handler, "_read_from_local", None)

    def read_copy(path: Path) -> Any:
        assert read_local
        if not path.is_file() or path.stat().st_size <= _FILE_TAIL_BYTES:
            return read_local(path)
        with path.open("rb") as log:
            log.seek(-_FILE_TAIL_BYTES, os.SEEK_END)
            (scratch / "tail").write_bytes(log.read().partition(b"\n")[2])
        base, handler.local_base = handler.local_base, str(scratch)
        try:
            return read_local(scratch / "tail")
        finally:
            handler.local_base = base

    if read_local:
        handler._read_from_local = read_copy


def _tail(reader: Any, attempt: dict[str, Any]) -> Tail:
    from airflow.models import TaskInstance
    from airflow.utils.session import create_session
    from sqlalchemy import select

    try:
        if VERSION >= (3, 4):
            from uuid import UUID

            place = {"id": UUID(attempt["airflow_id"])}
        else:
            place = {name: attempt[name] for name in ("dag_id", "run_id", "task_id", "map_index")}
        query = select(TaskInstance).filter_by(**place).execution_options(include_all_attempts=True)
        with create_session() as session:
            ti = session.scalars(query).first()
        if ti is None:
            return Tail(missing="the task instance was deleted")
        chunks, _ = reader.read_log_chunks(ti, attempt["try_number"], {})
        lines = deque(_without_sources(_lines(chunks)), maxlen=LINES)
    except MemoryError:
        return Tail(missing="it is too large to read from this log backend")
    except Exception as error:
        return Tail(missing=f"the log reader failed with {describe(error)}")
    if not lines:
        return Tail(missing="Airflow found none; the worker may be gone, or its upload late")
    return Tail([redact(line, _LINE_BYTES) for line in lines])


def _lines(chunks: Any) -> Iterator[str]:
    if VERSION < (3, 0):
        for _host, text in chunks[0]:
            # Indented lines are tracebacks, which would fill the tail. The mail has its own.
            lines = text[-_FILE_TAIL_BYTES:].splitlines()
            yield from (line for line in lines if not line.startswith("  "))
        return
    for entry in chunks:
        if getattr(entry, "logger", None) == "py.warnings":  # repeated for every task in the file
            continue
        stamp = f"{entry.timestamp:%H:%M:%S} " if entry.timestamp else ""
        yield from f"{stamp}{entry.event}".splitlines()
        for error in (getattr(entry, "error_detail", None) or ())[:1]:
            yield f"{error.get('exc_type')}: {error.get('exc_value')}"


def _without_sources(lines: Iterable[str]) -> Iterator[str]:
    """Airflow first lists where it looked, and marks groups for its UI."""
    in_sources = False
    for line in lines:
        if "::group::" in line or "::endgroup::" in line:
            in_sources = "Log message source details" in line
        elif line.strip() and not in_sources and not line.lstrip().startswith("*** "):
            yield line


if __name__ == "__main__":
    _serve(json.load(sys.stdin))
