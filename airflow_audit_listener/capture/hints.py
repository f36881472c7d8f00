"""Stores hints from the scheduler and the API server, off their threads and sessions.

A hint only adds detail and speed, so one that cannot be stored is dropped.
"""

import logging
import os
import threading
import time
from collections import deque
from importlib import import_module

from tenacity import RetryError, Retrying, retry_if_exception_type, stop_after_attempt, wait_fixed

from ..model.notes import Note
from ..plumbing.guard import guarded

log = logging.getLogger(__name__)

_GATHER_SECONDS = 0.2  # also lets the hook's caller commit first
_TRIES, _PAUSE = 5, wait_fixed(1)

_waiting: deque[tuple[str, str, str, Note]] = deque(maxlen=10_000)
_has_writer = threading.Lock()
_in_scheduler = False


def _reset_in_fork() -> None:
    global _has_writer
    _waiting.clear()
    _has_writer = threading.Lock()


os.register_at_fork(after_in_child=_reset_in_fork)


def prepare() -> None:
    """Import on the scheduler's own thread: a fork during another thread's import can hang."""
    global _in_scheduler
    _in_scheduler = True
    import_module("..journal.inbox", __package__)
    _start_writer()


def put(dag_id: str, run_id: str, key: str, note: Note) -> None:
    from ..host.database import engine  # not in tasks, which have no use for it

    engine()  # while this process is sure to have one
    _waiting.append((dag_id, run_id, key, note))
    _start_writer()


def _start_writer() -> None:
    """Once in a process: on a busy host, starting a thread takes milliseconds."""
    if _has_writer.acquire(blocking=False):
        # No daemon, so that a command such as `dags test` waits for its last hints.
        threading.Thread(target=_write_until_exit, name="audit-hints", daemon=False).start()


def _write_until_exit() -> None:
    while threading.main_thread().is_alive() or _waiting:
        time.sleep(_GATHER_SECONDS)
        if _waiting:
            _write([_waiting.popleft() for _ in range(len(_waiting))])


@guarded
def _write(hints: list[tuple[str, str, str, Note]]) -> None:
    from sqlalchemy.exc import SQLAlchemyError

    from ..journal import inbox

    again = retry_if_exception_type(SQLAlchemyError)
    try:
        for one in Retrying(retry=again, stop=stop_after_attempt(_TRIES), wait=_PAUSE):
            with one:
                if one.retry_state.attempt_number > 1 and not _in_scheduler:
                    import_module("..journal.migrate", __package__).upgrade()  # no courier has yet
                inbox.put(hints)
    except RetryError:
        log.warning("%d audit hints could not be stored; their rows will lack detail", len(hints))
