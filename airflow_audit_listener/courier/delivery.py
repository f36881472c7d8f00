"""Carries the journal to one sink: in order, acknowledged after sending, and never giving up."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_not_exception_type,
    sleep_using_event,
    wait_random_exponential,
)

from ..events import Event, now
from ..host.database import engine
from ..host.secrets import describe
from ..journal import cursors, lease, store
from ..sinks.base import Refused, Sink

log = logging.getLogger(__name__)

_LONGEST_NAP = 60.0


class Delivery:
    def __init__(self, name: str, build: Callable[[], Sink], holder: str) -> None:
        self._name = name
        self._build = build
        self._sink: Sink | None = None
        self._holder = holder
        self._stopped = False
        self._woken = threading.Event()
        self._hurried = threading.Event()  # only this cuts a back-off short

    def wake(self) -> None:
        self._woken.set()

    def hurry(self) -> None:
        self._hurried.set()
        self._woken.set()

    def stop(self) -> None:
        self._stopped = True
        self.hurry()

    def run(self) -> None:
        retrying = Retrying(
            retry=retry_if_not_exception_type(lease.LeaseLost),
            wait=self._back_off,
            sleep=sleep_using_event(self._hurried),
            before_sleep=self._record_failure,
        )
        with suppress(lease.LeaseLost):
            while not self._stopped:
                nap = retrying(self._round)
                self._woken.wait(min(nap, _LONGEST_NAP))

    def _back_off(self, state: RetryCallState) -> float:
        longest = self._sink.longest_back_off if self._sink else _LONGEST_NAP
        return wait_random_exponential(min=1, max=longest)(state)

    def _record_failure(self, state: RetryCallState) -> None:
        assert state.outcome
        reason = describe(state.outcome.exception() or Exception())
        log.warning(
            "Audit sink %s failed; next try in %.0f s. %s", self._name, state.upcoming_sleep, reason
        )
        # The database itself may be what failed.
        with suppress(Exception), lease.writing(self._holder) as db:
            cursors.note_failure(db, self._name, reason)

    def _round(self) -> float:
        """Deliver what is due, and return the seconds until something else may be."""
        self._woken.clear()
        self._hurried.clear()
        if self._stopped:
            return 0
        sink = self._sink = self._sink or self._build()
        with engine().connect() as db:
            state, head = cursors.read_all(db)[self._name], store.head(db)
        if state.last_success_at and not (state.flush_requested or state.last_error):
            early: float = sink.flush_interval - (now() - state.last_success_at).total_seconds()
            if sink.flush_interval and early > 0:
                return early
        try:
            delivered = self._drain(sink, state.acked_seq, head)
            tended = sink.tend(hurried=state.flush_requested)
        finally:
            sink.rest()
        worked = delivered or tended.sent
        if worked or state.flush_requested or state.last_error:
            with lease.writing(self._holder) as db:
                changes: dict[str, object] = {"last_error": None}
                if tended.sent or (delivered and sink.sends_on_delivery):
                    changes["last_success_at"] = now()
                if state.flush_requested:
                    changes["flush_requested"] = False
                cursors.change(db, self._name, **changes)
        return tended.again_in

    def _drain(self, sink: Sink, acked: int, head: int) -> bool:
        delivered = False
        while not self._stopped:
            with engine().connect() as db:
                replayed = cursors.to_replay(db, self._name, sink.page_size)
                page = replayed or cursors.after(db, acked, head, sink.page_size)
            if not page:
                break
            refused = self._deliver(sink, page)
            with lease.writing(self._holder) as db:
                cursors.settle(db, self._name, page, refused)
                if not replayed:
                    cursors.advance(db, self._name, acked, page[-1].seq)
                    acked = page[-1].seq
            delivered = True
        return delivered

    def _deliver(self, sink: Sink, events: list[Event]) -> dict[int, str]:
        """Halve a refused batch until the events at fault stand alone; return their reasons."""
        try:
            sink.deliver(events)
        except Refused as refusal:
            if len(events) == 1:
                reason = describe(refusal)
                log.error("Audit sink %s refused %s: %s", self._name, events[0].audit_id, reason)
                return {events[0].seq: reason}
            middle = len(events) // 2
            return self._deliver(sink, events[:middle]) | self._deliver(sink, events[middle:])
        return {}
