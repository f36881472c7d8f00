"""Runs that someone asked to delete, that were there, and that are gone."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from sqlalchemy import exists, select
from sqlalchemy.engine import Connection

from ..host.tables.models import dag_run, event_log
from ..journal.schema import run
from ..model.changes import ABSENT, PRESENT, Change, Request, Thing
from ..model.snapshots import RunRef
from ..plumbing.batching import grouped
from . import explain

_IS_GONE = ~exists().where(dag_run.c.id == run.c.dag_run_id, dag_run.c.run_id == run.c.run_id)
_GONE = select(run.c.dag_run_id, run.c.dag_id, run.c.run_id).where(_IS_GONE)


def of_runs(db: Connection, asked: Sequence[Request], seen_at: datetime) -> Iterator[Change]:
    """A run's change has one id, so asking again adds nothing."""
    deletions = (one for one in asked if one.verb == "delete")
    there, gone = (Thing(kind="run", name="", state=state) for state in (PRESENT, ABSENT))
    for requests in grouped(deletions, lambda one: (one.dag_id, one.name, one.dag_run_id)).values():
        request = explain.steps(there, gone, requests, seen_at)[0].request
        if request and (ref := _deleted(db, request)):
            details = {"via": request.via, "run_id": ref.run_id}
            yield Change(
                "delete_run", request.at, ref.run_id, ref.dag_id, request.actor, details, ref
            )


def _deleted(db: Connection, request: Request) -> RunRef | None:
    if not (request.dag_id and request.name):
        row = db.execute(_GONE.where(run.c.dag_run_id == request.dag_run_id)).first()
        return RunRef(*row) if row else None
    names = {"dag_id": request.dag_id, "run_id": request.name}
    there = db.execute(select(dag_run.c.id).filter_by(**names)).scalar()
    known = _GONE.where(run.c.dag_id == request.dag_id, run.c.run_id == request.name)
    if row := db.execute(known.order_by(run.c.dag_run_id.desc())).first():
        return RunRef(*row)
    # One from before we watched has left its tasks' entries in the log.
    ran = select(event_log.c.id).filter_by(**names).where(event_log.c.try_number.is_not(None))
    return (
        RunRef(0, request.dag_id, request.name) if not there and db.scalar(ran.limit(1)) else None
    )
