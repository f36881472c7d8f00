"""The child process that reads logs through Airflow's log reader, within time and memory."""

import json
import os
import resource
import signal
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import UUID

import psutil
from airflow.models import TaskInstance
from airflow.utils.log.log_reader import TaskLogReader
from airflow.utils.session import create_session
from sqlalchemy import select

from ..config import AIRFLOW, flag
from .log_text import tail_of
from .logs import TOO_SLOW, UNREADABLE, Place, Tail

_FILE_TAIL_BYTES = 256_000
_MEMORY_BYTES = 512 * 2**20
_WAIT_PER_LOG = 4
_WAIT_IN_ALL = 6
_CPU_PER_LOG = 20
_TICK = 0.25


class _Overdue(BaseException):
    """Not an Exception, which log handlers would swallow."""


class _Patience:
    """Counts only the time spent waiting for a backend.

    Importing one is slow on a busy machine, and cutting that short leaves its modules broken.
    """

    def __init__(self) -> None:
        self.waited = 0.0

    @contextmanager
    def limit(self) -> Iterator[None]:
        last = (time.monotonic(), time.process_time())
        most_wait, most_cpu = self.waited + _WAIT_PER_LOG, last[1] + _CPU_PER_LOG

        def tick(*_: object) -> None:
            nonlocal last
            (then, cpu_then), last = last, (time.monotonic(), time.process_time())
            if last[1] - cpu_then < 0.01 * (last[0] - then):
                self.waited += last[0] - then
            if self.waited > most_wait or last[1] > most_cpu:
                raise _Overdue

        signal.signal(signal.SIGALRM, tick)
        signal.setitimer(signal.ITIMER_REAL, _TICK, _TICK)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


def _serve(queue: deque[Place]) -> None:
    reader, patience = TaskLogReader(), _Patience()
    limit = psutil.Process().memory_info().vms + _MEMORY_BYTES
    resource.setrlimit(resource.RLIMIT_DATA, (limit, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    seen = set()
    with TemporaryDirectory() as scratch:
        _read_only_file_tails(reader.log_handler, Path(scratch))
        while queue and patience.waited < _WAIT_IN_ALL:
            place = queue.popleft()
            if place in seen:
                time.sleep(pause := 1 / (len(queue) + 1))
                patience.waited += pause
            seen.add(place)
            tail = _tail(reader, place, patience)
            print("\n" + json.dumps(["tail", place, *tail]), flush=True)
            # Remote logs are uploaded after the task's state is stored.
            if tail.missing and flag("logging", "remote_logging"):
                queue.append(place)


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


def _tail(reader: Any, place: Place, patience: _Patience) -> Tail:
    where: dict[str, object] = dict(zip(Place._fields[:4], place, strict=False))
    if AIRFLOW.has_one_table_of_tries:
        where = {"id": UUID(place.airflow_id)} if place.airflow_id else {"id": None}
    query = select(TaskInstance).filter_by(**where).execution_options(include_all_attempts=True)
    try:
        with create_session() as session:
            ti = session.scalars(query).first()
        if ti is None:
            return Tail(missing="the task instance was deleted")
        with patience.limit():
            chunks, _ = reader.read_log_chunks(ti, place.try_number, {})
            return tail_of(chunks)
    except _Overdue:
        return TOO_SLOW
    except MemoryError:
        return Tail(missing="it is too large to read from this log backend")
    except Exception:  # its text would read as if the task had raised it
        return UNREADABLE


if __name__ == "__main__":
    _serve(deque(Place(*place) for place in json.load(sys.stdin)))
