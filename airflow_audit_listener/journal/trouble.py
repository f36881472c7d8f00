"""Runs that the reconciler cannot handle. They are retried apart, and `status` names them."""

from sqlalchemy import delete, insert, select
from sqlalchemy.engine import Connection

from ..model.snapshots import RunRef
from .events import run_key
from .schema import trouble


def read(db: Connection) -> dict[RunRef, str]:
    rows = db.execute(select(trouble).order_by(trouble.c.dag_run_id))
    return {RunRef(row.dag_run_id, row.dag_id, row.run_id): row.reason for row in rows}


def note(db: Connection, ref: RunRef, reason: str) -> None:
    clear(db, ref)
    names = {"dag_run_id": ref.id, "dag_id": ref.dag_id, "run_id": ref.run_id}
    db.execute(insert(trouble).values(run_key=run_key(ref), reason=reason, **names))


def clear(db: Connection, ref: RunRef) -> None:
    db.execute(delete(trouble).filter_by(run_key=run_key(ref)))
