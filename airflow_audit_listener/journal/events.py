"""Appends events to the journal, and reads them."""

import sys
from collections.abc import Sequence
from dataclasses import fields
from datetime import datetime
from typing import Any

from sqlalchemy import and_, bindparam, case, func, insert, select, update
from sqlalchemy.engine import Connection

from ..model import ids
from ..model.events import CHANGE, END, Event, now, seconds_between
from ..model.snapshots import Attempt, RunRef
from ..plumbing.batching import BOUND_VALUES, batches
from .schema import COPIED_TO_LOAD, event, lease, load, run

IS_CHANGE = event.c.phase == CHANGE
_IS_UNMARKED = event.c.actor.is_(None) & event.c.details["marked"].as_string().is_(None)
PASSED_BY_ITSELF = (event.c.status == "SUCCESS") & (event.c.phase == END)
# PostgreSQL takes a bare test of JSON for seldom true, and sorts all history to find the latest.
PASSED_BY_ITSELF &= case((_IS_UNMARKED, 1), else_=0) != 0
_FIELDS = [field.name for field in fields(Event)]
# An END is made from its START, and must not take over how that was delivered.
_STORED = [name for name in _FIELDS if name not in ("seq", "is_tallied", "digits")]
_WHOLE = select(*(event.c[name] for name in _FIELDS))
_BRIEF = select(
    *(event.c[name] for name in _FIELDS if name not in ("details", "context", "error_message"))
)
_OF_RUN = _BRIEF.where(event.c.run_key == bindparam("key")).order_by(event.c.seq)
_IS_AMONG = [event.c[n].in_(bindparam(n, expanding=True)) for n in ("task_id", "map_index")]
_OF_SOME = _OF_RUN.where(event.c.task_id.is_(None) | and_(*_IS_AMONG))
_PAGE = _WHOLE.where(event.c.seq > bindparam("after")).order_by(event.c.seq)
_PAGE = _PAGE.limit(bindparam("size"))
_STATE = select(run).where(run.c.run_key == bindparam("key"))
_CHANGE_STATE = update(run).where(run.c.run_key == bindparam("key"))
_RESIZE = update(lease).values(events=lease.c.events + bindparam("by"))
_HEAD = select(func.max(event.c.seq))
_OPEN = select(run.c.dag_run_id, run.c.dag_id, run.c.run_id).filter_by(is_open=True)


def run_key(ref: RunRef) -> str:
    return ids.digest(*ref)


def read(db: Connection, *where: Any, limit: int | None = None, brief: bool = False) -> list[Event]:
    """Those of attempts and runs."""
    return read_all(db, ~IS_CHANGE, *where, limit=limit, brief=brief)


def read_all(
    db: Connection, *where: Any, limit: int | None = None, brief: bool = False
) -> list[Event]:
    """In journal order, with the changes. Brief events leave out the bulky fields."""
    query = (_BRIEF if brief else _WHOLE).where(*where).order_by(event.c.seq)
    return _events(db.execute(query.limit(limit)))


def after(db: Connection, seq: int, limit: int) -> list[Event]:
    return _events(db.execute(_PAGE, {"after": seq, "size": limit}))


def to_compare(db: Connection, ref: RunRef, only: Sequence[Attempt] | None) -> list[Event]:
    """A run's brief events: all, or at least its own and those of these attempts."""
    values: dict[str, Any] = {"key": run_key(ref)}
    if only is None:
        return _events(db.execute(_OF_RUN, values))
    values |= {
        name: list({getattr(one, name) for one in only}) for name in ("task_id", "map_index")
    }
    return _events(db.execute(_OF_SOME, values))


def _events(result: Any) -> list[Event]:
    names = list(map(sys.intern, map(str, result.keys())))  # other keywords are slow to look up
    return [Event(**dict(zip(names, row, strict=True))) for row in result.all()]


def of_run(db: Connection, key: str, *where: Any, brief: bool = False) -> list[Event]:
    return read(db, event.c.run_key == key, *where, brief=brief)


def head(db: Connection) -> int:
    return db.scalar(_HEAD) or 0


def resize(db: Connection, by: int) -> None:
    """The size is kept, since counting would read the whole journal."""
    db.execute(_RESIZE, {"by": by})


def open_runs(db: Connection) -> set[RunRef]:
    return {RunRef(*row) for row in db.execute(_OPEN)}


def run_state(db: Connection, ref: RunRef) -> Any:
    return db.execute(_STATE, {"key": run_key(ref)}).first()


def append(db: Connection, ref: RunRef, events: Sequence[Event], *, is_open: bool) -> None:
    """Call inside `lease.writing`. The unique `audit_id` refuses anything doubled."""
    values: dict[str, bool | datetime] = {"is_open": is_open}
    state = run_state(db, ref)
    if events:
        _insert(db, events)
        times = [e.event_time for e in events] + [state and state.last_event_at]
        values["last_event_at"] = max(filter(None, times))
    if state:
        db.execute(_CHANGE_STATE, {"key": state.run_key, **values})
    else:
        names = {"dag_run_id": ref.id, "dag_id": ref.dag_id, "run_id": ref.run_id}
        db.execute(insert(run), {"run_key": run_key(ref), **names, **values})


def append_new(db: Connection, events: Sequence[Event]) -> int:
    """Of changes that belong to no run, those that are not there yet. Returns their number."""
    new = {one.audit_id: one for one in sorted(events, key=lambda one: one.event_time)}
    for some in batches(list(new), BOUND_VALUES):
        for known in db.execute(select(event.c.audit_id).where(event.c.audit_id.in_(some))):
            del new[known.audit_id]
    _insert(db, list(new.values()))
    return len(new)


def _insert(db: Connection, events: Sequence[Event]) -> None:
    loaded = {"loaded_at": now()}
    for page in batches(events, 1000):  # a long pause would look like a frozen writer
        db.execute(insert(event), [{n: getattr(e, n) for n in _STORED} | loaded for e in page])
        if loads := [_load_of(e) for e in page if _is_load(e)]:
            db.execute(insert(load), loads)
        resize(db, len(page))


def _is_load(one: Event) -> bool:
    return one.rows_written is not None and one.phase == END and one.status == "SUCCESS"


def _load_of(one: Event) -> dict[str, object]:
    series = ids.digest(one.deployment, one.dag_id, one.task_id, one.map_index)
    interval = seconds_between(one.data_interval_start, one.data_interval_end)
    return {name: getattr(one, name) for name in COPIED_TO_LOAD} | {
        "series": int(series[:15], 16),  # numbers sort fastest
        "moment": int((one.logical_date or one.event_time).timestamp()),
        "interval_sec": round(interval) if interval else None,
        "is_judged": one.historic,
    }
