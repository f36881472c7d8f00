"""The leading courier: the reconciler and each sink on threads of their own."""

import logging
import threading
import time
from datetime import timedelta
from functools import partial

from .. import journal
from ..host.database import engine
from ..host.runtime import heartbeat, stats
from ..host.secrets import describe
from ..host.tables import handovers, models
from ..journal import cursors, lease, retention, trouble
from ..model.events import now
from ..model.settings import Settings
from ..reconciler.sweep import Sweeper
from ..sinks import health, registry
from .delivery import Delivery

log = logging.getLogger(__name__)

_RENEW_SECONDS = 4
_POLL_SECONDS = 1  # for a `flush`
_EAGER_POLLS, _EAGER_SECONDS = 60, 0.05  # for its next step
_BUSY_SWEEP_SECONDS = 1
_IDLE_SWEEP_SECONDS = 2
_LONGEST_SWEEP_PAUSE = 5
_SWEEP_SHARE = 0.05  # of the time, for asking the database what has changed
_PUBLISH_SECONDS = 30
_PRUNE_SECONDS = 3600
_HUNG_SECONDS = 900
_ORPHAN_AGE = timedelta(days=1)


class Leader:
    def __init__(self, settings: Settings, term: lease.Term, *, standing_in: bool = False) -> None:
        """`flush` stands in for a moment, so it neither prunes nor promises tasks any mail."""
        self._settings = settings
        self._term = term
        self._standing_in = standing_in
        self._done = threading.Event()
        self._hurried = threading.Event()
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
            self._attend(stop)
        except lease.LeaseLost:
            log.warning("Another audit courier has taken over")
        finally:
            self._done.set()
            self._hurried.set()
            for delivery in self._deliveries.values():
                delivery.stop()

    def _attend(self, stop: threading.Event) -> None:
        renew_at, hurried_at, eager = 0.0, None, 0
        while not stop.is_set():
            with engine().connect() as db:
                before, hurried_at = hurried_at, lease.read(db).hurried_at
            if is_asked := hurried_at != before:
                self._hurried.set()
            if is_asked or time.monotonic() >= renew_at:
                self._renew()
                renew_at = time.monotonic() + _RENEW_SECONDS
            eager = _EAGER_POLLS if is_asked else max(eager - 1, 0)
            stop.wait(_EAGER_SECONDS if eager else _POLL_SECONDS)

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
            while not self._done.is_set():
                if hurried := self._hurried.is_set():
                    self._hurried.clear()
                busy = self._sweeper.sweep(hurried=hurried)
                self._caught_up.set()
                fair = min(self._sweeper.poll_seconds / _SWEEP_SHARE, _LONGEST_SWEEP_PAUSE)
                self._hurried.wait(max(fair, _BUSY_SWEEP_SECONDS if busy else _IDLE_SWEEP_SECONDS))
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
                    self._remove_orphans()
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

    def _remove_orphans(self) -> None:
        with lease.writing(self._term) as db:
            if swept_at := lease.read(db).swept_at:
                awaited = journal.open_runs(db).union(trouble.read(db))
                handovers.remove_orphans(db, awaited, swept_at - _ORPHAN_AGE)
