"""Chooses the runs to reconcile, at a cost that does not follow Airflow's history."""

import logging
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy.engine import Connection
from sqlalchemy.exc import DBAPIError

from .. import journal
from ..host.database import engine
from ..host.secrets import describe
from ..host.tables import actions, runs
from ..journal import inbox, lease, trouble
from ..model.events import now
from ..model.settings import Settings
from ..model.snapshots import RunRef
from .draft import Look
from .explain import Explainer
from .memory import MARGIN, Memory
from .run import reconcile

log = logging.getLogger(__name__)

_ACTION_EFFECT = timedelta(seconds=10)
_PACE = timedelta(seconds=3)  # between looks at a running run, each of which has a fixed cost
_REPORT_SECONDS = 5
_ANNOUNCE_SECONDS = 2  # within a long sweep
_LONGEST_BACK_OFF = 300


_Unfinished = dict[RunRef, runs.Progress | None]


class _Seen(NamedTuple):
    progress: runs.Progress | None
    memory: Memory | None = None  # none if it is not audited


class _Retry(NamedTuple):
    pause: float = 0.5
    at: float = 0


def watched_from(state: Any) -> datetime:
    """Changes before this time have been seen, or belong to `backfill`."""
    since: datetime = state.watching_since or now()
    return max(since, state.swept_at - MARGIN) if state.swept_at else since


class Sweeper:
    """A new one begins with a catch-up scan; after that it follows open runs, ids and hints."""

    def __init__(self, settings: Settings, term: lease.Term, on_events: Callable[[], None]) -> None:
        self._settings = settings
        self._term = term
        self._on_events = on_events
        self._seen: dict[RunRef, _Seen] = {}
        self._reported_at = self._announced_at = 0.0
        self._has_news = False
        self.poll_seconds = 0.0  # that it took to find out which runs have changed
        self._explainer = Explainer()
        self.progress_at = time.monotonic()
        with engine().connect() as db:
            state = lease.read(db)
            self._watching_since = state.watching_since
            self._swept_at = watched_from(state)
            self._newest_id = runs.newest_id(db)
            self._begun = journal.open_runs(db)  # seen through, even if excluded since
            self._troubled = dict.fromkeys(trouble.read(db), _Retry())
            self._again = runs.changed_since(db, self._swept_at) | self._begun | {*self._troubled}

    def sweep(self, *, hurried: bool = False) -> bool:
        """Returns whether any run is going."""
        started, was_reading = now(), self._explainer.is_reading
        self._announced_at = time.monotonic()
        with engine().connect() as db:
            unfinished = runs.unfinished(db)
            self._again |= self._changed(unfinished) | self._noticed(db)
        self.poll_seconds, complete_until = (now() - started).total_seconds(), started
        for ref in sorted(self._again):
            if self._troubled.get(ref, _Retry()).at > time.monotonic():
                continue
            if not hurried and unfinished.get(ref) and (looked_at := self._just_seen(ref)):
                complete_until = min(complete_until, looked_at)
                continue
            try:
                self._reconcile(ref, unfinished)
            except lease.LeaseLost:
                raise
            except Exception as fault:
                if isinstance(fault, DBAPIError) and fault.connection_invalidated:
                    raise
                self._isolate(ref, describe(fault))
            self.progress_at = time.monotonic()
            if self.progress_at > self._announced_at + _ANNOUNCE_SECONDS:
                self._announce()
        self._announce()
        if not was_reading:  # else this sweep may have missed the answers
            self._explainer.read_some()
        self._swept_at = started
        self._report(min(complete_until, self._explainer.behind_since or started), hurried=hurried)
        return bool(self._again or unfinished)

    def _announce(self) -> None:
        if self._has_news:
            self._on_events()
        self._has_news, self._announced_at = False, time.monotonic()

    def _just_seen(self, ref: RunRef) -> datetime | None:
        """When, if it can wait. Not for logs, which would then be read again."""
        progress, memory = self._seen.get(ref, _Seen(None))
        can_wait = progress and memory and not self._explainer.is_wanted(ref)
        return (
            memory.looked_at if can_wait and memory and now() < memory.looked_at + _PACE else None
        )

    def _isolate(self, ref: RunRef, reason: str) -> None:
        """One run's trouble holds up nothing else. It is stored, so a new leader looks again."""
        pause = min(2 * self._troubled.get(ref, _Retry()).pause, _LONGEST_BACK_OFF)
        self._troubled[ref] = _Retry(pause, time.monotonic() + pause)
        self._explainer.want(ref, (), self._swept_at)
        log.error("Could not reconcile %s %s; next try in %d s. %s", *ref[1:], pause, reason)
        with lease.writing(self._term) as db:
            trouble.note(db, ref, reason)

    def _changed(self, unfinished: _Unfinished) -> set[RunRef]:
        changed, at = self._seen.keys() ^ unfinished.keys(), now()
        for ref, (progress, memory) in self._seen.items():
            # Two changes between sweeps can leave a run's fingerprint the same.
            if progress != unfinished.get(ref) or (progress and memory and memory.is_stale(at)):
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
            with lease.writing(self._term) as writer:
                inbox.forget_run(writer, dag_id, run_id, before=now() - _ACTION_EFFECT)
        since = self._swept_at - _ACTION_EFFECT
        for touched in actions.dags_touched_by_hand(db, since):
            found |= (by_hand := runs.changed_since(db, since, touched))
            for ref in by_hand:
                self._seen.pop(ref, None)  # it is read in full, and at once
        self._newest_id = newest_id
        return found

    def _reconcile(self, ref: RunRef, unfinished: _Unfinished) -> None:
        look_again, progress = False, unfinished.get(ref)
        before, memory = self._seen.pop(ref, _Seen(None))  # so a fault forgets it
        if not (before and progress and before.attempts <= progress.attempts):
            memory = None  # a deleted attempt leaves no stamp
        if self._settings.audits(ref.dag_id) or ref in self._begun:
            look = Look(self._settings, now(), self._watching_since)
            comparison, memory, *_ = reconcile(ref, look, self._term, memory)
            look_again = comparison.waiting or (comparison.is_open and ref not in unfinished)
            self._explainer.want(ref, comparison.unexplained, self._swept_at)
            self._has_news |= bool(comparison.events or comparison.changes)
        if ref in self._troubled:
            with lease.writing(self._term) as db:
                trouble.clear(db, ref)
            del self._troubled[ref]
        if not look_again:
            self._again.discard(ref)
        if ref in unfinished:
            self._seen[ref] = _Seen(progress, memory)

    def _report(self, complete_until: datetime, *, hurried: bool) -> None:
        self.progress_at = time.monotonic()
        if hurried or self.progress_at - self._reported_at > _REPORT_SECONDS:
            with lease.writing(self._term, swept_at=complete_until):
                self._reported_at = self.progress_at
