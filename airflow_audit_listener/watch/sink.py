"""Looks at Airflow and the journal by the clock."""

import time
from datetime import timedelta
from typing import TYPE_CHECKING

from ..host.database import engine
from ..incidents.upkeep import Removals
from ..journal import lease, records
from ..model.events import now
from ..model.settings import Settings
from ..sinks.base import Receipt, Sink

if TYPE_CHECKING:
    from .watcher import Watcher

_PAUSE_SECONDS = (1, 30)  # a quarter of the grace, within these
_STALE_JOURNAL = timedelta(minutes=1)


class WatchSink(Sink):
    name = "watch"
    remedy = "Airflow's database user needs the right to read its tables and to write ours."
    reads_events = False
    feeds_others = True

    def __init__(self, settings: Settings, term: lease.Term | None = None) -> None:
        super().__init__(settings, term)
        settings.require("watch", "watch_grace")
        self._removals = Removals(settings, ~records.IS_FAILURE)
        self._watcher: Watcher | None = None
        self._look_at = 0.0

    def send_due(self, *, hurried: bool) -> Receipt:
        if not hurried and (early := self._look_at - time.monotonic()) > 0:
            return Receipt(again_in=early)
        least, most = _PAUSE_SECONDS
        if not self._is_journal_current():
            return Receipt(again_in=least)
        from .watcher import Watcher  # `status` loads every sink, and needs no Airflow models

        changed = self._removals.resolve(self.term)
        watcher, self._watcher = self._watcher or Watcher(self.settings), None  # lost if it fails
        changed |= watcher.look(self.term)
        self._watcher = watcher
        pause = 0 if watcher.is_behind else min(max(self.settings.watch_grace / 4, least), most)
        self._look_at = time.monotonic() + pause
        return Receipt(changed, again_in=pause)

    def check(self) -> str:
        return f"looks for: {', '.join(self.settings.watch) or 'nothing'}"

    def _is_journal_current(self) -> bool:
        """Else what has long ended would seem to be going."""
        with engine().connect() as db:
            swept_at = lease.read(db).swept_at
        return swept_at is not None and now() - swept_at < _STALE_JOURNAL
