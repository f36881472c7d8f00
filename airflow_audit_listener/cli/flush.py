import os
import sys
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy.engine import Connection

from ..courier.leader import Leader
from ..courier.main import holder_name
from ..events import now
from ..host.config import settings
from ..host.database import engine
from ..journal import cursors, health, lease, migrate


def run(args: Namespace) -> int:
    migrate.upgrade()
    asked_at, deadline = now(), time.monotonic() + args.timeout

    def wait_for(what: str, condition: Callable[[Connection], object]) -> None:
        while time.monotonic() < deadline:
            with engine().connect() as db:
                if condition(db):
                    return
            time.sleep(0.2)
        sys.exit(
            f"Gave up after {args.timeout:g} s of waiting for {what}; see `airflow-audit status`."
        )

    with _a_leader():
        wait_for(
            "a sweep",
            lambda db: (s := lease.read(db)).last_error or (s.swept_at or asked_at) > asked_at,
        )
        with lease.writing(None) as db:
            cursors.request_flush(db, replay=args.replay, resend=args.resend)
        wait_for(
            "the sinks",
            lambda db: not any(s.flush_requested for s in cursors.read_all(db).values()),
        )
        with engine().connect() as db:
            state = health.read(db)
    for problem in state.problems():
        print(f"Not all was delivered: {problem}", file=sys.stderr)
    if not state.problems():
        print(f"Flushed: {', '.join(sink.name for sink in state.sinks)}.", file=args.out)
    return int(bool(state.problems()))


@contextmanager
def _a_leader() -> Iterator[None]:
    """Stand in for the courier whenever none holds the lease."""
    holder, stop = holder_name(os.getpid(), now()), threading.Event()

    def stand_in() -> None:
        while not lease.claim(holder, now()):
            if stop.wait(1):
                return
        Leader(settings(), holder, standing_in=True).lead(stop)

    thread = threading.Thread(target=stand_in, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(5)
        lease.release(holder)
