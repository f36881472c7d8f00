"""Writes by an insert-only MERGE, which is harmless to repeat."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from ...model import ids
from ...model.events import Event
from ...model.seals import EPOCH, MICROSECOND, Row, Sealing, row_of
from ...plumbing.batching import batches
from ..base import Refused
from .stored import Stored, StoredTable, as_json

_MAX_BYTES = 800_000  # Snowflake cannot retry a statement of over 1 MB
_DATA_ERRORS = range(100_000, 101_000)  # SQLSTATE 22000 also stands for spent credits or grants
# The bound spares MERGE a scan of all history. It has slack because a backfill can see a later
# start time than the courier did: Airflow resets it on each poke of a sensor.
_LOOK_BACK = timedelta(days=31)
_PRECISION = timedelta(seconds=1)  # of a hand-made column, at worst


def merge_events(
    table: StoredTable, sealing: Sealing, landed: dict[int, Event], events: Sequence[Event]
) -> None:
    """Adds to `landed` those that are now rows."""
    # One that is sealed is sent again just as it was.
    fitted = [event if sealing.covers(event) else table.fitted(event) for event in events]
    rows = list(map(row_of, fitted))
    if merge(table, rows) == len(rows):
        landed |= {event.seq: event for event in fitted}
        return
    there = table.look_up((event.audit_id for event in events), _earliest(rows))
    reruns = []
    for event in (event for event in events if not sealing.covers(event)):
        copies = there[event.audit_id]
        if copies and (own := table.as_landed(event, copies[0], sealing)):
            landed[event.seq] = own
        elif _is_rerun(event, copies):
            reruns.append(replace(event, audit_id=ids.rerun_id(event.audit_id, event.event_time)))
    if reruns:
        merge_events(table, sealing, landed, reruns)


def merge(table: StoredTable, rows: Sequence[Row]) -> int:
    """Returns the number of rows that were new."""
    since = _earliest(rows).isoformat()
    try:
        return sum(
            table.session.execute(table.merge, f"[{','.join(batch)}]", since)[0][0]
            for batch in batches(map(as_json, rows), _MAX_BYTES, len)
        )
    except Exception as error:
        if getattr(error, "errno", None) in _DATA_ERRORS:
            raise Refused(str(error)) from None
        raise


def _is_rerun(event: Event, copies: Sequence[Stored]) -> bool:
    """Its id belongs to an earlier row, so it needs one of its own.

    A restore of Airflow's database takes the journal back too, so only Snowflake can tell.
    """
    times = [EPOCH + copy.row.get("event_time", 0) * MICROSECOND for copy in copies]
    return bool(times) and not event.historic and max(times) + _PRECISION < event.event_time


def _earliest(rows: Sequence[Row]) -> datetime:
    earliest: datetime = min(row["event_time"] for row in rows)
    return earliest - _LOOK_BACK
