"""The leading courier: the reconciler and each sink on threads of their own."""

import logging
import threading
import time
from datetime import timedelta
from functools import partial

from ..host.database import engine
from ..host.runtime import heartbeat, stats
from ..host.secrets import describe
from ..host.tables import models
from ..journal import cursors, lease, retention
from ..model.events import now
from ..model.settings import Settings
from ..reconciler.sweep import Sweeper
from ..sinks import health, registry
from .delivery import Delivery

log = logging.getLogger(__name__)

_RENEW_SECONDS = 4
_STAND_IN_SECONDS = 0.5  # someone waits for it to see their request
_BUSY_SWEEP_SECONDS = 1
_IDLE_SWEEP_SECONDS = 2
_PUBLISH_SECONDS = 30
_PRUNE_SECONDS = 3600
_HUNG_SECONDS = 900


class Leader:
    def __init__(self, settings: Settings, term: lease.Term, *, standing_in: bool = False) -> None:
        """`flush` stands in for a moment, so it neither prunes nor promises tasks any mail."""
        self._settings = settings
        self._term = term
        self._standing_in = standing_in
        self._done = threading.Event()
        self._fault: Exception | None = None
        self._sweeper: Sweeper | None = None
        self._caught_up = threading.Event()
        models.load_all()
        with lease.writing(term) as db:
            for sink in registry.configured(settings).values():
                sink.register(db)
            sinks = cursors.read_all(db)
        self._readers = {name for name in sinks if sinks[name].acked_seq != cursors.NO_EVENTS}
        self._deliveries = {
            name: Delivery(name, settings, term, partial(self._wake, sinks.keys() - {name}))
            for name in sinks
        }

    def lead(self, stop: threading.Event) -> None:
        """Return when told to stop or when the lease is lost."""
        work = [self._reconcile, *(delivery.run for delivery in self._deliveries.values())]
        if not self._standing_in:
            work.append(self._keep_house)
        for target in work:
            threading.Thread(target=target, daemon=True).start()
        try:
            while not stop.wait(_STAND_IN_SECONDS if self._standing_in else _RENEW_SECONDS):
                self._renew()
        except lease.LeaseLost:
            log.warning("Another audit courier has taken over")
        finally:
            self._done.set()
            for delivery in self._deliveries.values():
                delivery.stop()

    def _renew(self) -> None:
        if self._fault:
            raise self._fault
        if self._sweeper and time.monotonic() - self._sweeper.progress_at > _HUNG_SECONDS:
            raise TimeoutError("the reconciler hangs")
        with lease.writing(self._term, heartbeat_at=now()) as db:
            asked = cursors.asked_to_flush(db)
        for name in self._deliveries.keys() & asked:
            self._deliveries[name].hurry()

    def _reconcile(self) -> None:
        try:
            with lease.writing(self._term, last_error=self._settings.why_not_recording):
                if self._settings.why_not_recording:
                    return
            wake_readers = partial(self._wake, self._readers)
            self._sweeper = Sweeper(self._settings, self._term, wake_readers)
            pause = 0.0
            while not self._done.wait(pause):
                busy = self._sweeper.sweep()
                self._caught_up.set()
                pause = _BUSY_SWEEP_SECONDS if busy else _IDLE_SWEEP_SECONDS
        except Exception as fault:  # leading starts afresh, with a catch-up scan
            self._fault = fault

    def _wake(self, names: set[str]) -> None:
        for name in names:
            self._deliveries[name].wake()

    def _keep_house(self) -> None:
        self._caught_up.wait(_PUBLISH_SECONDS)
        prune_at = 0.0
        while not self._done.is_set():
            try:
                self._publish_health()
                if time.monotonic() > prune_at:
                    self._prune()
                    prune_at = time.monotonic() + _PRUNE_SECONDS
            except Exception as error:
                log.error("The audit courier's housekeeping failed: %s", describe(error))
            self._done.wait(_PUBLISH_SECONDS)

    def _publish_health(self) -> None:
        with engine().connect() as db:
            state = health.read(db)
        if working_at := state.mail_working_at():
            heartbeat.publish(working_at, {run.dag_id for run in state.troubled_runs})
        stats.gauge("healthy", int(not (state.problems() or self._settings.problems)))
        stats.gauge("journal_events", state.journal_events)
        for sink in state.sinks:
            age = (now() - sink.oldest_pending).total_seconds() if sink.oldest_pending else 0
            stats.gauge(f"{sink.name}.pending", sink.pending)
            stats.gauge(f"{sink.name}.oldest_pending_seconds", age)
            stats.gauge(f"{sink.name}.set_aside", sink.set_aside)
            stats.gauge(f"{sink.name}.failing", int(sink.is_failing))

    def _prune(self) -> None:
        # With no archive the journal is the only copy; with a bad option, the days may be wrong.
        if registry.archives(self._settings) and not self._settings.problems:
            before = now() - timedelta(days=self._settings.retention_days)
            while retention.prune(before, self._term) and not self._done.wait(0.1):
                pass
            retention.prune_incidents(before, self._term, has_archive=True)
            retention.prune_loads(before, self._term)
