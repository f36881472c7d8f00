"""Gives the clerk a thread, and a line in `status`."""

from typing import TYPE_CHECKING

from ..journal.lease import Term
from ..model.settings import Settings
from ..sinks.base import Receipt, Sink

if TYPE_CHECKING:
    from .clerk import Clerk

_PAUSE_SECONDS = 2


class ChangeSink(Sink):
    name = "changes"
    remedy = "Airflow's database user needs the right to read its tables and to write ours."
    reads_events = False
    feeds_others = True

    def __init__(self, settings: Settings, term: Term | None = None) -> None:
        super().__init__(settings, term)
        settings.require("enabled", "exclude_dags", "deployment")
        self._clerk: Clerk | None = None

    def send_due(self, *, hurried: bool) -> Receipt:
        from .clerk import Clerk  # `status` loads every sink, and needs no Airflow models

        clerk, self._clerk = self._clerk or Clerk(self.settings), None  # lost if it fails
        found = clerk.look(self.term, hurried=hurried)
        self._clerk = clerk
        return Receipt(found, again_in=_PAUSE_SECONDS)

    def check(self) -> str:
        return "follows DAGs, runs, variables, connections and pools"
