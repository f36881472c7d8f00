"""Reads the logs of failures that told us nothing, on a thread, so that no other run waits."""

import logging
import threading
from collections.abc import Sequence
from datetime import datetime
from itertools import islice

from ..host.runtime import logs
from ..host.secrets import describe
from ..journal import inbox
from ..model.notes import Note
from ..model.snapshots import Attempt, RunRef

log = logging.getLogger(__name__)

_AT_ONCE = 200


class Explainer:
    def __init__(self) -> None:
        self._wanted: dict[RunRef, dict[str, tuple[logs.Place, datetime]]] = {}
        self._thread: threading.Thread | None = None

    def want(self, ref: RunRef, attempts: Sequence[Attempt], swept_at: datetime) -> None:
        """All that this run still waits for. Before `swept_at` it waited for none of the new."""
        before = self._wanted.pop(ref, {})
        for one in attempts:
            place = logs.Place(*ref[1:], one.task_id, one.map_index, one.try_number, one.airflow_id)
            wanted = before.get(one.note_key, (place, swept_at))
            self._wanted.setdefault(ref, {})[one.note_key] = wanted

    def is_wanted(self, ref: RunRef) -> bool:
        return ref in self._wanted

    @property
    def behind_since(self) -> datetime | None:
        times = (since for wanted in self._wanted.values() for _, since in wanted.values())
        return min(times, default=None)

    @property
    def is_reading(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def read_some(self) -> None:
        wanted = ((place, key) for of in self._wanted.values() for key, (place, _) in of.items())
        if keys := dict(islice(wanted, _AT_ONCE)):
            self._thread = threading.Thread(target=_read, args=[keys], daemon=True)
            self._thread.start()


def _read(keys: dict[logs.Place, str]) -> None:
    try:
        tails = logs.read_tails(list(keys))
        # A log that says nothing gets a note too, which ends the wait.
        inbox.put(
            (*place[:2], keys[place], Note("log", **tail.error)) for place, tail in tails.items()
        )
    except Exception as error:  # they are asked for again
        log.warning("What the logs of failed tasks say was not stored: %s", describe(error))
