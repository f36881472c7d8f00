"""Looks for changes: soon after a request is logged, and at everything from time to time."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from sqlalchemy.engine import Connection

from .. import journal
from ..host.database import engine
from ..host.tables import milestones, requests, things
from ..journal import lease
from ..model.changes import API_EFFECT, CLI_EFFECT, Change
from ..model.events import now
from ..model.settings import Settings
from ..plumbing.batching import grouped
from . import deletions
from .inventory import Inventory

_EVERYTHING = timedelta(seconds=30)  # task code and SQL change things with no request
_UNDER_WAY = timedelta(seconds=0.5)


class Clerk:
    """Make a new one after a look that failed."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        with engine().connect() as db:
            state = lease.read(db)
            self._secret, seen_at = state.secret, state.changes_seen_at
            self._inventories = {k: Inventory(db, k, state.secret, seen_at) for k in things.KINDS}
        self._watching_since: datetime = state.watching_since
        self._saw_all_at: datetime = seen_at or now()
        self._looked_at = self._saw_all_at
        self._has_looked = False

    def look(self, term: lease.Term | None, *, hurried: bool) -> bool:
        """Returns whether it found any change."""
        started = now()
        is_full = hurried or not self._has_looked or started > self._saw_all_at + _EVERYTHING
        with engine().connect() as db:
            recent = requests.read(db, self._looked_at - API_EFFECT, self._secret)
        is_under_way = recent and abs(started - recent[-1].at) < _UNDER_WAY
        if is_under_way and not hurried and started < self._looked_at + API_EFFECT:
            return False
        changes, kinds = [], {request.kind for request in recent}
        if is_full or kinds:
            with engine().connect() as db:
                changes = list(self._changes(db, None if is_full else kinds))
        audited = (one for one in changes if not one.dag_id or self._settings.audits(one.dag_id))
        events = [one.event(self._settings.deployment) for one in audited]
        added = 0
        if is_full or events or any(one.has_news for one in self._inventories.values()):
            self._saw_all_at = started if is_full else self._saw_all_at
            with lease.writing(term, changes_seen_at=self._saw_all_at) as db:
                for inventory in self._inventories.values():
                    inventory.save(db)
                added = journal.append_new(db, events)
        self._looked_at, self._has_looked = started, True
        return bool(added)

    def _changes(self, db: Connection, kinds: set[str] | None) -> Iterator[Change]:
        due = {kind: one for kind, one in self._inventories.items() if not kinds or kind in kinds}
        # Things first: the request behind any change that they show is in the log by then.
        found = {kind: (one.read(db), now()) for kind, one in due.items()}
        since = max(self._saw_all_at - CLI_EFFECT, self._watching_since)
        asked = grouped(requests.read(db, since, self._secret), lambda request: request.kind)
        for kind, (there, read_at) in found.items():
            before = [request for request in asked[kind] if request.at <= read_at]
            yield from due[kind].compare(db, there, read_at, before)
        yield from deletions.of_runs(db, asked["run"], self._looked_at)
        yield from milestones.backfills(db, since, asked["backfill"])
        if not kinds or "approval" in kinds:
            yield from milestones.approvals(db, since)
        if not kinds:
            yield from milestones.versions(db, since)
