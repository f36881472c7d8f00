"""Notes that wait for the reconciler: hints, what logs say and, on Airflow 2, hand-overs."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import bindparam, delete, insert, select
from sqlalchemy.engine import Connection

from ..host.database import engine
from ..model.events import now
from ..model.notes import Note
from ..model.snapshots import RunRef
from ..plumbing.batching import BOUND_VALUES, batches
from .schema import inbox

_RUNS = select(inbox.c.dag_id, inbox.c.run_id).distinct()
_OF_RUN = select(inbox).filter_by(dag_id=bindparam("dag"), run_id=bindparam("run"))
_OF_RUN = _OF_RUN.order_by(inbox.c.id)


def put(notes: Iterable[tuple[str, str, str, Note]]) -> None:
    rows = [
        {"dag_id": dag, "run_id": run, "note_key": key, "body": note.encode(), "created_at": now()}
        for dag, run, key, note in notes
    ]
    with engine().begin() as db:
        db.execute(insert(inbox), rows)


def drop_repeats(dag_id: str, run_id: str, key: str) -> None:
    """A sensor's pokes do not pile up: of those with the same topics, the last is kept."""
    query = select(inbox).filter_by(dag_id=dag_id, run_id=run_id, note_key=key)
    with engine().begin() as db:
        rows = db.execute(query.order_by(inbox.c.id)).all()
        last = {note.topics: row.id for row in rows if (note := Note.decode(row.body))}
        remove(db, [row.id for row in rows if row.id not in last.values()])


def runs(db: Connection) -> set[tuple[str, str]]:
    return {(dag_id, run_id) for dag_id, run_id in db.execute(_RUNS)}


def read(db: Connection, ref: RunRef) -> Sequence[Any]:
    return db.execute(_OF_RUN, {"dag": ref.dag_id, "run": ref.run_id}).all()


def remove(db: Connection, ids: list[int]) -> None:
    for batch in batches(ids, BOUND_VALUES):
        db.execute(delete(inbox).where(inbox.c.id.in_(batch)))


def forget_run(db: Connection, dag_id: str, run_id: str, before: datetime) -> None:
    db.execute(
        delete(inbox).filter_by(dag_id=dag_id, run_id=run_id).where(inbox.c.created_at < before)
    )
