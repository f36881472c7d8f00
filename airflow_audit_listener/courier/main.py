"""A courier's life: stand by, lead while it holds the lease, and end with its scheduler."""

import logging
import os
import signal
import socket
import sys
import threading
import time
from datetime import UTC, datetime

from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_not_exception_type,
    sleep_using_event,
    stop_when_event_set,
    wait_exponential_jitter,
)

from ..host import config
from ..host.secrets import describe
from ..journal import lease, migrate
from ..model.events import now
from .supervisor import EXIT_UNSUPPORTED

log = logging.getLogger("airflow_audit_listener.courier")

_STANDBY_SECONDS = 3
_STOP_SECONDS = 4


def holder_name(pid: int, started_at: datetime) -> str:
    return f"{socket.gethostname()[:200]}:{pid}:{started_at:%H%M%S}"


def serve(scheduler_pid: int | None = None, started_at: datetime | None = None) -> int:
    """Run until SIGTERM, and return the exit code."""
    config.act_as_server()
    started_at = started_at or now()
    # Named after the scheduler, so that a restarted child takes over its lease at once.
    holder = holder_name(scheduler_pid or os.getpid(), started_at)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    threading.Thread(target=_watch, args=(scheduler_pid, stop), daemon=True).start()
    for problem in config.settings().problems.values():
        log.error("%s", problem)
    if not config.AIRFLOW.is_tested:
        log.warning(
            "airflow-audit-listener was not tested on Airflow %s, so Airflow's own mail stays on",
            config.AIRFLOW.version,
        )
    try:
        Retrying(
            retry=retry_if_not_exception_type(config.UnsupportedAirflow),
            wait=wait_exponential_jitter(max=30),
            stop=stop_when_event_set(stop),
            sleep=sleep_using_event(stop),
            before_sleep=_complain,
            retry_error_callback=lambda _: None,
        )(_take_part, holder, started_at, stop)
    except config.UnsupportedAirflow as error:
        log.error("%s", error)
        return EXIT_UNSUPPORTED
    return 0


def _take_part(holder: str, started_at: datetime, stop: threading.Event) -> None:
    migrate.upgrade()
    log.info("Audit courier %s is ready (pid %d)", holder, os.getpid())
    while not stop.is_set():
        if term := lease.claim(holder, started_at):
            try:
                from .leader import Leader  # a standby shares the scheduler's memory limit

                log.info("Audit courier %s leads", holder)
                Leader(config.settings(), term).lead(stop)
            finally:
                lease.release(term)
        stop.wait(_STANDBY_SECONDS)


def _complain(state: RetryCallState) -> None:
    assert state.outcome
    log.error(
        "The audit courier cannot work, and tries again in %.0f s. `airflow-audit doctor` may "
        "say how to mend it. %s",
        state.upcoming_sleep,
        describe(state.outcome.exception() or Exception()),
    )


def _watch(scheduler_pid: int | None, stop: threading.Event) -> None:
    """End the process even if its main thread hangs."""
    while not stop.wait(1):
        if scheduler_pid and os.getppid() != scheduler_pid:
            stop.set()
    time.sleep(_STOP_SECONDS)
    os._exit(0)


if __name__ == "__main__":
    sys.exit(serve(int(sys.argv[1]), datetime.fromtimestamp(float(sys.argv[2]), UTC)))
