"""Keeps a courier running as a child of the scheduler."""

import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress

from ..host import config
from ..plumbing.guard import guarded

log = logging.getLogger(__name__)

EXIT_UNSUPPORTED = 78  # EX_CONFIG: starting again would not help
_LONGEST_PAUSE = 60
_STEADY_SECONDS = 20

_owner: int | None = None
_child: subprocess.Popen[bytes] | None = None
_stopping = threading.Event()


def start() -> None:
    global _owner
    if problem := config.settings().problems.get("embedded_courier"):
        log.error("%s", problem)  # there is no courier to say it
    if _owner is None and config.settings().embedded_courier:
        _owner = os.getpid()
        # A child that inherited it could get half: `setproctitle` overwrites it as executors start.
        env = dict(os.environ)
        threading.Thread(target=_supervise, args=(env,), name="audit-courier", daemon=True).start()


def stop() -> None:
    if _owner != os.getpid():  # tasks are forked from the scheduler, with this module's state
        return
    _stopping.set()
    if _child:
        _child.terminate()
        with suppress(subprocess.TimeoutExpired):
            _child.wait(5)
        _child.kill()


@guarded
def _supervise(env: dict[str, str]) -> None:
    global _child
    # A fresh interpreter: it shares no lock, session or socket with the scheduler.
    command = [sys.executable, "-P", "-m", f"{__package__}.main", str(_owner), str(time.time())]
    pause = 0.5
    while not _stopping.is_set():
        started = time.monotonic()
        try:
            _child = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=env)
            outcome: object = _child.wait()
        except OSError as error:
            outcome = error
        if _stopping.is_set() or outcome == EXIT_UNSUPPORTED:
            return
        steady = time.monotonic() - started > _STEADY_SECONDS
        pause = 1 if steady else min(pause * 2, _LONGEST_PAUSE)
        log.error("The audit courier ended (%s); it starts again in %d s", outcome, pause)
        _stopping.wait(pause)
