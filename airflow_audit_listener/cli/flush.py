import os
import sys
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from sqlalchemy.engine import Connection

from .. import journal
from ..changes.sink import ChangeSink
from ..courier.main import holder_name
from ..host.config import settings
from ..host.database import engine
from ..incidents.sink import IncidentSink
from ..journal import cursors, lease, migrate
from ..model.events import now
from ..sinks import health, registry
from ..watch.sink import WatchSink


def run(args: Namespace) -> int:
    migrate.upgrade()
    _give_up(args)
    asked_at, deadline = now(), time.monotonic() + args.timeout

    def wait_for(what: str, condition: Callable[[Connection], object]) -> None:
        while time.monotonic() < deadline:
            with engine().connect() as db:
                if condition(db):
                    return
            time.sleep(0.05)
        waited = f"{args.timeout:g} s of waiting for {what}"
        sys.exit(f"Gave up after {waited}; see `airflow-audit status`.")

    def has_swept(db: Connection) -> bool:
        state = lease.read(db)
        is_paused = lease.is_held(state) and state.last_error
        return bool(is_paused or (state.swept_at or asked_at) > asked_at)

    with _a_leader():
        with _asking() as db:  # first, since other sinks send what it makes
            cursors.change(db, IncidentSink.name, flush_requested=True)
        wait_for("a sweep", has_swept)
        with _asking() as db:
            head, looking = journal.head(db), {WatchSink.name, ChangeSink.name}
            for name in looking:
                cursors.change(db, name, flush_requested=True)
        wait_for("a look", lambda db: looking.isdisjoint(cursors.asked_to_flush(db)))
        wait_for("incidents", lambda db: _has_tracked(db, head))
        with _asking() as db:
            cursors.request_flush(db, replay=args.replay)
            for sink in registry.known():
                if args.resend and sink.is_archive:
                    cursors.offer_again(db, sink.name)
        wait_for("the sinks", lambda db: not cursors.asked_to_flush(db))
        with engine().connect() as db:
            state = health.read(db)
    for problem in (problems := state.problems()):
        print(f"Not all was delivered: {problem}", file=sys.stderr)
    if not problems:
        flushed = (sink.name for sink in state.sinks if not sink.unwanted)
        print(f"Flushed: {', '.join(flushed)}.", file=args.out)
    return int(bool(problems))


def _asking() -> AbstractContextManager[Connection]:
    return lease.writing(None, hurried_at=now())


def _has_tracked(db: Connection, head: int) -> bool:
    state = cursors.read_all(db).get(IncidentSink.name)
    return bool(
        state and not state.flush_requested and (state.acked_seq >= head or state.last_error)
    )


def _give_up(args: Namespace) -> None:
    with lease.writing(None) as db:
        if typed := args.forget:
            known = cursors.read_all(db)
            name = typed if typed in known else typed.lower()
            if name in registry.configured(settings()):
                sys.exit(f"{name} is still configured. Switch it off first.")
            if name not in known:
                sys.exit(f"The journal knows no sink {name!r}, only: {', '.join(known)}.")
            cursors.forget(db, name)
            print(f"Forgot {name}, and all that waited for it.", file=args.out)
        if args.dismiss:
            print(f"Dismissed {cursors.dismiss(db):,} that were set aside.", file=args.out)


@contextmanager
def _a_leader() -> Iterator[None]:
    """Stand in for the courier whenever none holds the lease."""
    holder, stop = holder_name(os.getpid(), now()), threading.Event()

    def stand_in() -> None:
        while not (term := lease.claim(holder, now())):
            if stop.wait(1):
                return
        try:
            from ..courier.leader import Leader  # slow, and seldom needed

            Leader(settings(), term, standing_in=True).lead(stop)
        finally:
            lease.release(term)

    thread = threading.Thread(target=stand_in, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(5)
