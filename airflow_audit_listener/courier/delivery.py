"""Carries the journal to one sink: in order, acknowledged after sending, and never giving up."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing, suppress

from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_not_exception_type,
    sleep_using_event,
    wait_random_exponential,
)

from .. import journal
from ..host.database import engine
from ..host.secrets import describe
from ..journal import cursors, lease, seals
from ..model.events import CHANGE, Event, now
from ..model.settings import Paused, Settings
from ..sinks import registry
from ..sinks.base import Busy, Receipt, Refused, Sink, Unwanted

log = logging.getLogger(__name__)

_LONGEST_NAP = 60.0
_WITNESSES = 50


class _Forgotten(Exception):
    pass


def _error_of(state: RetryCallState) -> BaseException:
    assert state.outcome
    return state.outcome.exception() or Exception()


class Delivery:
    def __init__(
        self, name: str, settings: Settings, term: lease.Term, wake_others: Callable[[], None]
    ) -> None:
        self._wake_others = wake_others
        self._name = name
        self._settings = settings
        self._sink: Sink | None = None
        self._term = term
        self._stopped = False
        self._rest = 0.0  # seconds after a round in which new events do not start another
        self._was_refused = False
        self._logged_reason: str | None = None
        self._woken = threading.Event()
        self._hurried = threading.Event()  # only this cuts a back-off or a rest short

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
            retry=retry_if_not_exception_type((lease.LeaseLost, _Forgotten)),
            wait=self._back_off,
            sleep=sleep_using_event(self._hurried),
            before_sleep=self._record_failure,
        )
        with suppress(lease.LeaseLost, _Forgotten):
            while not self._stopped:
                nap = min(retrying(self._round), _LONGEST_NAP)
                self._hurried.wait(rest := min(self._rest, nap))
                self._woken.wait(nap - rest)

    def _build(self) -> Sink:
        if sink := registry.find(self._name, self._settings):
            return sink(self._settings, self._term)
        # One courier's environment can be incomplete, so only an operator gives up a backlog.
        raise Paused(
            f"the leading courier has no settings for {self._name}, so its events wait. Restore "
            f"them, or give it up with `airflow-audit flush --forget {self._name}`."
        )

    def _back_off(self, state: RetryCallState) -> float:
        if isinstance(error := _error_of(state), Busy):
            return error.seconds
        longest = self._sink.back_off_limit(error) if self._sink else _LONGEST_NAP
        return wait_random_exponential(min=1, max=longest)(state)

    def _record_failure(self, state: RetryCallState) -> None:
        reason = describe(error := _error_of(state))
        if reason != self._logged_reason:
            log.warning("Audit sink %s failed, and is tried again. %s", self._name, reason)
            self._logged_reason = reason
        unwanted = None if isinstance(error, Paused) else isinstance(error, Unwanted)
        # The database itself may be what failed.
        with suppress(Exception), lease.writing(self._term) as db:
            cursors.note_failure(db, self._name, reason, unwanted=unwanted)

    def _round(self) -> float:
        """Deliver what is due, and return the seconds until something else may be."""
        self._woken.clear()
        self._hurried.clear()
        if self._stopped:
            return 0
        with engine().connect() as db:
            state, head = cursors.read_all(db).get(self._name), journal.head(db)
        if state is None:
            raise _Forgotten
        sink = self._sink = self._sink or self._build()
        is_urgent = state.flush_requested or state.last_error
        if sink.flush_interval and state.last_success_at and not is_urgent:
            early: float = sink.flush_interval - (now() - state.last_success_at).total_seconds()
            if early > 0:
                self._rest = early
                return early
        self._rest = sink.pace if state.acked_seq < head else 0
        with closing(sink):
            delivered = self._drain(sink, state.acked_seq, head)
            due = sink.send_due(hurried=state.flush_requested)
            sent = delivered or due.sent
            if sent and sink.feeds_others:
                self._wake_others()
            if state.last_error and not sent:  # having nothing to send is no recovery
                with suppress(Warning):
                    sink.check()
        if sent or is_urgent:
            changes: dict[str, object] = {"last_error": None, "unwanted": False}
            if sent:
                changes["last_success_at"] = now()
            if state.flush_requested:
                changes["flush_requested"] = False
            with lease.writing(self._term) as db:
                cursors.change(db, self._name, **changes)
        self._logged_reason = None
        return due.again_in

    def _drain(self, sink: Sink, acked: int, head: int) -> bool:
        """Returns whether anything was really sent."""
        sent = False
        while not self._stopped:
            with engine().connect() as db:
                replayed = cursors.to_replay(db, self._name, sink.page_size)
                page = replayed or (
                    journal.after(db, acked, sink.page_size) if acked < head else []
                )
            if not page:
                break
            receipt = self._replay(sink, page) if replayed else self._deliver(sink, page)
            if not (page := page[: receipt.settled]):
                continue
            refused = {e.seq: receipt.refused[e.seq] for e in page if e.seq in receipt.refused}
            for seq, reason in refused.items():
                if reason != cursors.NO_TABLE:
                    log.error("Audit sink %s refused event %d: %s", self._name, seq, reason)
            with lease.writing(self._term) as db:
                cursors.settle(db, self._name, page, refused)
                if sink.is_archive:
                    seals.tally(db, self._name, page, receipt.landed)
                if not replayed:
                    cursors.advance(db, self._name, acked, page[-1].seq)
                    acked = page[-1].seq
            sent |= receipt.sent
        return sent

    def _deliver(self, sink: Sink, page: list[Event]) -> Receipt:
        """A page that is bad throughout looks like an outage. Newer events can show it is none."""
        witnesses = []
        if self._was_refused:
            with engine().connect() as db:
                witnesses = cursors.newest(db, page[-1].seq, _WITNESSES)
        try:
            offered = [e for e in page + witnesses if sink.is_archive or e.phase != CHANGE]
            receipt = sink.deliver(offered) if offered else Receipt()
        except Refused:
            self._was_refused = True
            raise
        self._was_refused = False
        return receipt

    def _replay(self, sink: Sink, page: list[Event]) -> Receipt:
        try:
            return sink.deliver(page)
        except Refused as refusal:
            return Receipt(refused={event.seq: describe(refusal) for event in page})
