"""Looks that read only what has changed in a run give the rows that one full look gives."""

import random
import uuid
from dataclasses import replace
from datetime import timedelta

import pytest
from harness.history import append

from airflow_audit_listener.host import keys
from airflow_audit_listener.host.tables import attempts, dags, handovers
from airflow_audit_listener.journal import lease, schema
from airflow_audit_listener.model.events import now
from airflow_audit_listener.model.notes import Note
from airflow_audit_listener.model.settings import Settings
from airflow_audit_listener.model.snapshots import DagVersion, RunRef
from airflow_audit_listener.reconciler import attempts as attempt_events
from airflow_audit_listener.reconciler import sweep

pytestmark = pytest.mark.one_version
DAG = DagVersion(upstream={"b": ["a"], "c": ["a", "b"], "d": ["c"]})
DAY = timedelta(days=1)


class Scheduler:
    """Moves one attempt on at each step, in any order."""

    def __init__(self, airflow, tasks):
        self.airflow, self.ref = airflow, airflow.add_run("r", tasks=())
        self.states = {}
        for task_id, index in tasks:
            self.add(task_id, index, 1)

    def add(self, task_id, index, try_number):
        key = (uuid.uuid4(), task_id, index, try_number)
        values = dict(zip(("id", "task_id", "region_index", "try_number"), key, strict=True))
        shared = {"dag_id": "d", "run_id": "r", "region_id": uuid.UUID(int=0), "max_tries": 9}
        self.airflow.insert("task_instance", working_set=True, updated_at=now(), **values, **shared)
        self.states[key] = None

    def set(self, key, state, **values):
        self.airflow.change(
            "task_instance", {"id": key[0]}, state=state, updated_at=now(), **values
        )
        self.states[key] = state

    def hand_over(self, key, note):
        name = f"{keys.variable_prefix('d', 'r')}0{keys.of_attempt(*key)}-{uuid.uuid4().hex}"
        self.airflow.insert("variable", key=name, val=note.encode(), is_encrypted=False)

    def step(self, dice):
        if not (going := [key for key, state in self.states.items() if state in (None, "running")]):
            return False
        key, roll = dice.choice(going), dice.random()
        if self.states[key] is None and roll < 0.1:
            self.set(key, "skipped", end_date=now())
        elif self.states[key] is None:
            self.set(key, "running", pid=1, start_date=now())
        elif roll < 0.2:
            self.hand_over(key, Note("pause", made_at=now().timestamp(), cpu_sec=1))
        else:
            self.hand_over(key, Note("end", "KeyError" if roll < 0.5 else None, cpu_sec=roll))
            self.set(
                key, "failed" if roll < 0.5 else "success", end_date=now(), working_set=roll > 0.4
            )
            if roll <= 0.4:
                self.add(*key[1:3], key[3] + 1)
        return True


@pytest.fixture
def new_sweeper(term, monkeypatch):
    monkeypatch.setattr(dags, "read", lambda *_: DAG)
    with lease.writing(term, watching_since=now() - DAY):
        return lambda: sweep.Sweeper(Settings(), term, lambda: None)


def rows():
    # A START's source tells whether its hand-over was there already.
    return {e.audit_id: replace(e, seq=0, source="") for e in append([])}


@pytest.mark.parametrize("seed", range(6))
def test_the_rows_do_not_depend_on_what_each_look_reads(
    airflow, new_sweeper, journal, monkeypatch, seed
):
    dice, removed = random.Random(seed), []
    monkeypatch.setattr(handovers, "remove", lambda db, ref, spent: removed.extend(spent))
    tasks = [(task_id, index) for task_id in "abc" for index in range(3)]
    scheduler, sweeper = Scheduler(airflow, tasks), new_sweeper()
    while scheduler.step(dice):
        if dice.random() < 0.5:
            sweeper.sweep(hurried=True)
            ended = {keys.of_attempt(e.airflow_id, "", 0, 0) for e in append([]) if e.ended_at}
            assert {one.note_key for one in removed} <= ended
    sweeper.sweep(hurried=True)
    scheduler.add("d", -1, 0)
    scheduler.set(list(scheduler.states)[-1], "upstream_failed", end_date=now())
    sweeper.sweep(hurried=True)
    by_parts = rows()
    with journal.begin() as db:
        assert set(removed) == set(handovers.read(db, scheduler.ref))
        for table in (schema.event, schema.run):
            db.execute(table.delete())
    new_sweeper().sweep()
    assert by_parts == rows()
    assert any(event.context.get("after") for event in by_parts.values())


def test_a_look_handles_only_the_attempts_that_moved(airflow, new_sweeper, monkeypatch):
    scheduler, sweeper = Scheduler(airflow, [("a", index) for index in range(30)]), new_sweeper()
    handled, match_attempts = [], attempt_events.match_attempts

    def spy(view, draft):
        handled.append((len(view.attempts), len(draft.attempts)))
        return match_attempts(view, draft)

    monkeypatch.setattr(attempt_events, "match_attempts", spy)
    for key in list(scheduler.states)[:5]:
        scheduler.set(key, "running", pid=1, start_date=now())
        sweeper.sweep(hurried=True)
    assert handled[2:] == [(1, 0)] * 3


def test_an_attempt_that_is_deleted_meanwhile_is_closed(airflow, new_sweeper):
    scheduler, sweeper = Scheduler(airflow, [("a", -1), ("b", -1)]), new_sweeper()
    scheduler.set(key := next(iter(scheduler.states)), "running", pid=1, start_date=now())
    sweeper.sweep()
    airflow.change("task_instance", {"id": key[0]})
    sweeper.sweep(hurried=True)
    assert append([])[-1].status == "REMOVED"


def test_a_look_at_a_deleted_run_leaves_the_hand_overs_of_its_namesake(airflow, new_sweeper):
    def start():
        scheduler = Scheduler(airflow, [("a", -1)])
        scheduler.set(key := next(iter(scheduler.states)), "running", pid=1, start_date=now())
        return scheduler, key

    (deleted, key), sweeper = start(), new_sweeper()
    airflow.add_run("later", tasks=())  # or SQLite would use the number again
    sweeper.sweep()
    airflow.change("task_instance", {"id": key[0]})
    airflow.change("dag_run", {"id": deleted.ref.id})
    namesake, key = start()
    namesake.hand_over(key, Note("end", "KeyError"))
    namesake.set(key, "failed", end_date=now())
    sweeper.sweep(hurried=True)
    ends = [(e.status, e.error_type) for e in append([]) if e.task_id and e.phase == "END"]
    assert ends == [("REMOVED", "Deleted"), ("FAILED", "KeyError")]


def test_an_end_that_comes_during_a_look_waits_for_the_next(airflow, new_sweeper, monkeypatch):
    scheduler, sweeper = Scheduler(airflow, [("c", -1), ("d", -1)]), new_sweeper()
    upstream, blocked = scheduler.states
    sweeper.sweep()
    scheduler.set(upstream, "running", pid=1, start_date=now())
    sweeper.sweep(hurried=True)
    scheduler.set(blocked, "scheduled")
    stamps = attempts.stamps

    def overtaken(*args):
        found = stamps(*args)
        scheduler.hand_over(upstream, Note("end", "KeyError"))
        scheduler.set(upstream, "failed", end_date=now())
        scheduler.set(blocked, "upstream_failed", end_date=now())
        return found

    with monkeypatch.context() as once:
        once.setattr(attempts, "stamps", overtaken)
        sweeper.sweep(hurried=True)
    sweeper.sweep(hurried=True)
    assert append([])[-1].context["blocked_by"] == ["c"]


def test_only_old_hand_overs_of_runs_that_nobody_awaits_are_orphans(airflow, journal):
    def name(run_id, age):
        nanoseconds = int((now() - age).timestamp() * 1e9)
        return f"{keys.variable_prefix('d', run_id)}0{'a' * 32}-{nanoseconds}"

    kept = {name("open", 3 * DAY), name("new", 0 * DAY), f"mine-{10**18}", f"{keys.HANDOVER}mine"}
    for key in (*kept, name("deleted", 3 * DAY)):
        airflow.insert("variable", key=key)
    with journal.begin() as db:
        handovers.remove_orphans(db, [RunRef(1, "d", "open")], now() - DAY)
        assert (
            set(db.scalars(handovers.variable.select().with_only_columns(handovers.variable.c.key)))
            == kept
        )
