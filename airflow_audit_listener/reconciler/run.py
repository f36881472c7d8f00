"""Reconciles one run: read Airflow and the journal, compare, and write in one transaction."""

from collections import defaultdict
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache, partial
from typing import NamedTuple

from sqlalchemy.engine import Connection
from sqlalchemy.exc import IntegrityError
from tenacity import retry, retry_if_exception_type, stop_after_attempt

from .. import journal
from ..host.database import engine
from ..host.tables import actions, attempts, dags, handovers, runs, timetables, triggers
from ..journal import inbox, lease
from ..journal.schema import event
from ..model.notes import Note
from ..model.snapshots import Attempt, Run, RunRef, RunView
from . import producers, reuse
from .compare import Comparison, compare
from .draft import Look

_HINT_LIFE = timedelta(seconds=10)  # a hint can come before the commit that it tells of
_SKEW = timedelta(seconds=10)
_ACTION_LEAD = timedelta(minutes=1)


class Survey(NamedTuple):
    comparison: Comparison
    was_open: bool
    spent_inbox_ids: list[int]
    spent_handovers: list[handovers.Stored]


def survey(ref: RunRef, look: Look) -> Survey:
    key = journal.run_key(ref)
    with engine().connect() as db:
        state = journal.run_state(db, ref)
        known = journal.read_all(db, event.c.run_key == key, brief=True) if state else []
        run = runs.read(db, ref)
        # Attempts before notes: a hand-over that precedes its attempt's commit is then seen.
        found = attempts.read(db, run) if run else []
        handed_over = handovers.read(db, ref)
        rows = inbox.read(db, ref) if run else []
        born = run and reuse.born_at(run, found)
        own = [row for row in rows if not born or row.created_at > born - _SKEW]  # not a namesake's
        notes = [(one.note_key, one.body) for one in (*handed_over, *own)]
        view = _view(db, run, found, notes) if run else None
        look = replace(look, pruned_until=state and state.pruned_until)
        comparison = compare(key, view, known, look)
    in_use = comparison.notes_in_use
    return Survey(
        comparison,
        bool(state and state.is_open),
        [r.id for r in rows if r.note_key not in in_use and r.created_at < look.now - _HINT_LIFE],
        [one for one in handed_over if one.note_key not in in_use],
    )


# A backfill and the courier can meet in one run. The second to write looks again.
@retry(retry=retry_if_exception_type(IntegrityError), stop=stop_after_attempt(2), reraise=True)
def reconcile(ref: RunRef, look: Look, term: lease.Term | None) -> Comparison:
    comparison, was_open, inbox_ids, handed_over = survey(ref, look)
    events = [*comparison.changes, *comparison.events]
    if events or comparison.is_open != was_open or inbox_ids or handed_over:
        with lease.writing(term) as db:
            journal.append(db, ref, events, is_open=comparison.is_open)
            inbox.remove(db, inbox_ids)
            handovers.remove(db, ref, handed_over)
    return comparison


def _view(
    db: Connection, run: Run, found: list[Attempt], raw_notes: list[tuple[str, object]]
) -> RunView:
    notes = defaultdict(list)
    for key, body in raw_notes:
        if note := Note.decode(body):
            notes[key].append(note)
    times = [run.queued_at, run.changed_at, *(a.started_at or a.changed_at for a in found)]
    since = min(filter(None, times)) - _ACTION_LEAD
    dag = cache(partial(dags.read, run.ref.dag_id))
    return RunView(
        run=run,
        attempts=found,
        notes=dict(notes),
        actions=cache(partial(actions.read, db, run, found, since)),
        dag=dag,
        first_pokes=cache(partial(attempts.first_pokes, db, run.ref)),
        producers=cache(partial(producers.read, db, run)),
        is_triggered_by_hand=cache(partial(triggers.is_by_hand, db, run)),
        next_due_at=cache(partial(timetables.next_due_at, run, dag)),
        code=cache(partial(dags.code, db)),
        conf=cache(lambda: runs.conf(db, run.ref, lease.read(db).secret)),
        trigger=lambda: triggers.trigger(db, run, _made_at(run, found)),
    )


def _made_at(run: Run, found: list[Attempt]) -> datetime:
    """A clear queues the run again."""
    first_queued = None if run.clear_number else run.queued_at
    return first_queued or reuse.born_at(run, found) or run.changed_at
