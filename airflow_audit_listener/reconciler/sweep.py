"""Chooses the runs to reconcile, at a cost that does not follow Airflow's history."""

import logging
import time
from collections.abc import Callable, Hashable
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy.engine import Connection
from sqlalchemy.exc import DBAPIError

from ..events import now
from ..facts import RunRef
from ..host import actions, runs
from ..host.database import engine
from ..host.secrets import describe
from ..journal import inbox, lease, store
from ..settings import Settings
from .ledger import Terms
from .run import reconcile

log = logging.getLogger(__name__)

_MARGIN = timedelta(minutes=1)  # for slow commits and clocks that differ
_ACTION_EFFECT = timedelta(seconds=10)
_REREAD_SECONDS = 30  # two changes between sweeps can leave a run's fingerprint the same
_REPORT_SECONDS = 5


def watched_from(state: Any) -> datetime:
    """Changes before this time have been seen, or belong to `backfill`."""
    since: datetime = state.watching_since or now()
    return max(since, state.swept_at - _MARGIN) if state.swept_at else since


class Sweeper:
    """A new one begins with a catch-up scan; after that it follows open runs, ids and hints."""

    def __init__(self, settings: Settings, holder: str, on_events: Callable[[], None]) -> None:
        self._settings = settings
        self._holder = holder
        self._on_events = on_events
        self._seen: dict[RunRef, tuple[Hashable, float]] = {}
        self._reported_at = 0.0
        self._error: str | None = None
        self.progress_at = time.monotonic()
        with engine().connect() as db:
            state = lease.read(db)
            self._watching_since = state.watching_since
            self._swept_at = watched_from(state)
            self._newest_id = runs.newest_id(db)
            self._begun = store.open_runs(db)  # seen through, even if excluded since
            self._again = runs.changed_since(db, self._swept_at) | self._begun

    def sweep(self) -> bool:
        """Returns whether any run is going."""
        started = now()
        with engine().connect() as db:
            unfinished = runs.unfinished(db)
            self._again |= self._changed(unfinished) | self._noticed(db)
        error = None
        for ref in sorted(self._again):
            try:
                self._reconcile(ref, unfinished)
            except lease.LeaseLost:
                raise
            except Exception as fault:  # one run's trouble must not hold up the others
                if isinstance(fault, DBAPIError) and fault.connection_invalidated:
                    raise
                error = f"{ref.dag_id} {ref.run_id}: {describe(fault)}"
                if error != self._error:
                    log.error("Could not reconcile %s", error)
            self.progress_at = time.monotonic()
        self._report(started, error)
        return bool(self._again or unfinished)

    def _changed(self, unfinished: dict[RunRef, Hashable]) -> set[RunRef]:
        stale = time.monotonic() - _REREAD_SECONDS
        changed = self._seen.keys() ^ unfinished.keys()
        for ref in self._seen.keys() & unfinished.keys():
            fingerprint, read_at = self._seen[ref]
            if fingerprint != unfinished[ref] or (fingerprint and read_at < stale):
                changed.add(ref)
        return changed

    def _noticed(self, db: Connection) -> set[RunRef]:
        """Runs that may have changed without ever showing as unfinished."""
        newest_id = runs.newest_id(db)
        found = runs.created_after(db, self._newest_id) if newest_id > self._newest_id else set()
        hinted = inbox.runs(db)
        found |= (existing := runs.named(db, hinted))
        audited = {ref[1:] for ref in existing if self._settings.audits(ref.dag_id)}
        for dag_id, run_id in hinted - audited:
            with lease.writing(self._holder) as writer:
                inbox.forget_run(writer, dag_id, run_id, before=now() - _ACTION_EFFECT)
        since = self._swept_at - _ACTION_EFFECT
        for touched in actions.dags_touched_by_hand(db, since):
            found |= runs.changed_since(db, since, touched)
        self._newest_id = newest_id
        return found

    def _reconcile(self, ref: RunRef, unfinished: dict[RunRef, Hashable]) -> None:
        look_again = False
        if self._settings.audits(ref.dag_id) or ref in self._begun:
            terms = Terms(self._settings, now(), self._watching_since)
            outcome = reconcile(ref, terms, self._holder)
            look_again = outcome.waiting or (outcome.is_open and ref not in unfinished)
            if outcome.events:
                self._on_events()
        if not look_again:
            self._again.discard(ref)
        if ref in unfinished:
            self._seen[ref] = (unfinished[ref], time.monotonic())
        else:
            self._seen.pop(ref, None)

    def _report(self, started: datetime, error: str | None) -> None:
        self._swept_at = started
        self.progress_at = time.monotonic()
        if error != self._error or self.progress_at - self._reported_at > _REPORT_SECONDS:
            # After a failure `swept_at` stays behind, so a new leader looks there again.
            caught_up = {} if error else {"swept_at": started}
            with lease.writing(self._holder, last_error=error, **caught_up):
                self._reported_at, self._error = self.progress_at, error
