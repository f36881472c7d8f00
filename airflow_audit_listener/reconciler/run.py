"""Reconciles one run: read Airflow and the journal, compare, and write in one transaction."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache, partial
from typing import Any, NamedTuple

from sqlalchemy.engine import Connection
from sqlalchemy.exc import IntegrityError

from .. import journal
from ..host.database import engine
from ..host.tables import actions, attempts, dags, handovers, runs, timetables, triggers
from ..journal import inbox, lease
from ..model.notes import Note
from ..model.snapshots import Attempt, Run, RunRef, RunView, Seat
from ..plumbing.batching import BOUND_VALUES
from . import producers, reuse
from .compare import Comparison, compare
from .draft import Look
from .memory import MARGIN, Memory

_HINT_LIFE = timedelta(seconds=10)
_SKEW = timedelta(seconds=10)
_ACTION_LEAD = timedelta(minutes=1)


class Survey(NamedTuple):
    comparison: Comparison
    memory: Memory
    was_open: bool
    spent_inbox_ids: list[int]
    spent_handovers: list[handovers.Stored]


def survey(ref: RunRef, look: Look, memory: Memory | None = None) -> Survey:
    with engine().connect() as db:
        state, run = journal.run_state(db, ref), runs.read(db, ref)
        memory, seats = _choose_seats(db, run, look.now, memory)
        # Attempts before notes: a hand-over that precedes its attempt's commit is then seen.
        found = attempts.read(db, run, seats) if run else []
        known = journal.to_compare(db, ref, None if seats is None else found) if state else []
        handed_over, rows, view = handovers.read(db, ref), inbox.read(db, ref) if run else [], None
        if run:
            born = memory.born_at = memory.born_at or reuse.born_at(run, found)
            own = [r for r in rows if not born or r.created_at > born - _SKEW]  # not a namesake's
            view = _view(db, run, found, _notes(run, found, [*handed_over, *own]), born)
            view = replace(view, is_partial=seats is not None)
        elif runs.named(db, [ref[1:]]):
            handed_over = []  # they may be a namesake's
        look = replace(look, pruned_until=state and state.pruned_until)
        comparison = compare(journal.run_key(ref), view, known, look, memory.ancestors)
    memory.add(found, comparison, look.now)

    def is_spent(key: str) -> bool:
        if run and seats is not None:
            return key in memory.sealed or key in run.note_keys.values()
        return key not in comparison.notes_in_use

    told = run.note_key if run and not comparison.waiting else None
    ripe = (row for row in rows if row.note_key == told or not _may_be_early(row, look.now))
    inbox_ids = [row.id for row in ripe if is_spent(row.note_key)]
    spent = [one for one in handed_over if is_spent(one.note_key)]
    return Survey(comparison, memory, bool(state and state.is_open), inbox_ids, spent)


def _choose_seats(
    db: Connection, run: Run | None, now: datetime, memory: Memory | None
) -> tuple[Memory, set[Seat] | None]:
    """None stands for all, and comes with a new memory."""
    if not (run and memory and memory.holds_for(run, now)):
        return Memory(run, now, now), None
    seats = memory.changed_seats(attempts.stamps(db, run.ref, memory.looked_at - MARGIN))
    if len(seats) > BOUND_VALUES // 2:
        return Memory(run, now, now, stamps=memory.stamps), None
    return memory, seats


def _may_be_early(row: Any, now: datetime) -> bool:
    """A hint can come before the commit that it tells of."""
    note = Note.decode(row.body) if row.created_at > now - _HINT_LIFE else None
    return bool(note and note.kind == "hint")


def reconcile(
    ref: RunRef, look: Look, term: lease.Term | None, memory: Memory | None = None
) -> Survey:
    try:
        return _write(ref, survey(ref, look, memory), term)
    except IntegrityError:  # a backfill and the courier can meet in one run
        return _write(ref, survey(ref, look), term)


def _write(ref: RunRef, found: Survey, term: lease.Term | None) -> Survey:
    comparison, _, was_open, inbox_ids, handed_over = found
    events = [*comparison.changes, *comparison.events]
    if events or comparison.is_open != was_open or inbox_ids or handed_over:
        with lease.writing(term) as db:
            journal.append(db, ref, events, is_open=comparison.is_open)
            inbox.remove(db, inbox_ids)
            handovers.remove(db, ref, handed_over)
    return found


def _notes(run: Run, found: list[Attempt], stored: Sequence[Any]) -> dict[str, list[Note]]:
    """In the order in which they were made, wherever they waited."""
    wanted, notes = {*run.note_keys.values(), *(one.note_key for one in found)}, defaultdict(list)
    for one in stored:
        if one.note_key in wanted and (note := Note.decode(one.body)):
            notes[one.note_key].append(note)
    return {
        key: sorted(own, key=lambda n: (n.kind == "end", n.made_at or 0))
        for key, own in notes.items()
    }


def _view(
    db: Connection,
    run: Run,
    found: list[Attempt],
    notes: dict[str, list[Note]],
    born: datetime | None,
) -> RunView:
    since = min(filter(None, (run.queued_at, run.changed_at, born))) - _ACTION_LEAD
    dag = cache(partial(dags.read, run.ref.dag_id))
    return RunView(
        run=run,
        attempts=found,
        notes=notes,
        actions=cache(partial(actions.read, db, run, found, since)),
        dag=dag,
        first_pokes=cache(partial(attempts.first_pokes, db, run.ref)),
        producers=cache(partial(producers.read, db, run)),
        is_triggered_by_hand=cache(partial(triggers.is_by_hand, db, run)),
        next_due_at=cache(partial(timetables.next_due_at, run, dag)),
        code=cache(partial(dags.code, db)),
        conf=cache(lambda: runs.conf(db, run.ref, lease.read(db).secret)),
        trigger=lambda: triggers.trigger(db, run, _made_at(run, born)),
    )


def _made_at(run: Run, born: datetime | None) -> datetime:
    """A clear queues the run again."""
    first_queued = None if run.clear_number else run.queued_at
    return first_queued or born or run.changed_at
