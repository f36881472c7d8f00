"""Which runs a sweep looks at."""

from datetime import timedelta

import pytest
from harness.carrier import read_health
from harness.history import append

from airflow_audit_listener.journal import inbox, lease
from airflow_audit_listener.model.events import now
from airflow_audit_listener.model.notes import Note
from airflow_audit_listener.model.settings import Settings
from airflow_audit_listener.reconciler import memory, sweep

pytestmark = pytest.mark.one_version
HOUR = timedelta(hours=1)


class Watched(sweep.Sweeper):
    def __init__(self, term, monkeypatch, broken=(), **settings):
        self.looked, self.broken, reconcile = [], set(broken), sweep.reconcile

        def spy(ref, *args):
            self.looked.append(ref.run_id)
            if ref.run_id in self.broken:
                raise ValueError("a fault of ours")
            return reconcile(ref, *args)

        monkeypatch.setattr(sweep, "reconcile", spy)
        super().__init__(Settings(**settings), term, lambda: None)

    def looks_at(self, *, hurried=True):
        self.looked = []
        self.sweep(hurried=hurried)
        return self.looked


@pytest.fixture
def new_sweeper(airflow, term, monkeypatch):
    with lease.writing(term, watching_since=now() - 3 * HOUR, swept_at=now() - 2 * HOUR):
        pass
    return lambda **options: Watched(term, monkeypatch, **options)


def statuses(run_id):
    return [event.status for event in append([]) if event.run_id == run_id and event.is_run]


def test_a_new_leader_catches_up_on_what_changed_since_the_last_sweep(airflow, new_sweeper):
    airflow.add_run("seen", "success", now() - 2.5 * HOUR)
    airflow.add_run("missed", "success", now() - HOUR)
    sweeper = new_sweeper()
    assert (sweeper.looks_at(), sweeper.looks_at()) == (["missed"], [])
    assert statuses("missed") == ["RUNNING", "SUCCESS"]
    assert now() - read_health().swept_at < HOUR


def test_a_running_run_is_reread_only_when_a_task_moves_on_or_after_a_while(
    airflow, new_sweeper, monkeypatch
):
    sweeper, ref = new_sweeper(), airflow.add_run("r")
    assert (sweeper.looks_at(), sweeper.looks_at()) == (["r"], [])
    airflow.update("task_instance", ref, state="deferred")
    assert (sweeper.looks_at(), sweeper.looks_at()) == (["r"], [])
    airflow.update("task_instance", ref, state="running")
    assert sweeper.looks_at() == ["r"]
    airflow.update("task_instance", ref, updated_at=now())  # a heartbeat
    assert sweeper.looks_at() == []
    monkeypatch.setattr(memory, "_LIFE", timedelta(0))
    assert sweeper.looks_at() == ["r"]


def test_a_running_run_is_looked_at_at_a_pace_but_its_end_at_once(
    airflow, new_sweeper, monkeypatch
):
    monkeypatch.setattr(sweep, "_PACE", HOUR)
    monkeypatch.setattr(sweep, "_REPORT_SECONDS", -1)
    sweeper, ref = new_sweeper(), airflow.add_run("r")
    sweeper.sweep()
    airflow.update("task_instance", ref, state="deferred", updated_at=(changed_at := now()))
    assert sweeper.looks_at(hurried=False) == []
    assert read_health().swept_at < changed_at
    airflow.update("dag_run", ref, state="success", end_date=now())
    assert sweeper.looks_at(hurried=False) == ["r"]


def test_a_run_that_begins_and_ends_between_sweeps_is_found_by_its_id(airflow, new_sweeper):
    sweeper = new_sweeper()
    assert not sweeper.sweep()
    airflow.add_run("brief", "success", now() - HOUR)
    assert sweeper.looks_at() == ["brief"]


def test_a_mark_on_an_old_run_is_found_through_the_event_log(airflow, new_sweeper):
    ref = airflow.add_run("r", "success", now() - HOUR)
    (sweeper := new_sweeper()).sweep()
    airflow.log("patch_dag_run", {"state": "failed"})
    airflow.update("dag_run", ref, state="failed", updated_at=now())
    sweeper.sweep()
    assert (statuses("r"), append([])[-1].actor) == (["RUNNING", "SUCCESS", "FAILED"], "bob")


def test_a_hint_has_its_run_looked_at_and_one_for_no_run_is_dropped(airflow, new_sweeper, journal):
    airflow.add_run("r", "success", now() - HOUR)
    (sweeper := new_sweeper()).sweep()
    inbox.put([("d", run_id, "key", Note("hint")) for run_id in ("r", "deleted")])
    with journal.begin() as db:
        db.execute(inbox.inbox.update().values(created_at=now() - HOUR))
    assert (sweeper.looks_at(), sweeper.looks_at()) == (["r"], [])
    with journal.connect() as db:
        assert inbox.runs(db) == set()


def test_an_excluded_dag_is_left_alone_but_a_run_that_was_begun_is_seen_through(
    airflow, new_sweeper
):
    begun = airflow.add_run("begun", at=now() - HOUR, tasks=())
    new_sweeper().sweep()
    airflow.add_run("later")
    airflow.update("dag_run", begun, state="success", end_date=now() - HOUR / 2)
    new_sweeper(exclude_dags=("d",)).sweep()
    assert (statuses("begun"), statuses("later")) == (["RUNNING", "SUCCESS"], [])


def test_a_troubled_run_holds_up_no_other_and_is_tried_again_later(
    airflow, new_sweeper, monkeypatch
):
    for run_id in ("cursed", "fine"):
        airflow.add_run(run_id, "success", now() - HOUR)
    monkeypatch.setattr(sweep.time, "monotonic", lambda: 100)
    sweeper = new_sweeper(broken=["cursed"])
    assert (sweeper.looks_at(), sweeper.looks_at()) == (["cursed", "fine"], [])
    assert [run.run_id for run in read_health().troubled_runs] == ["cursed"]
    sweeper.broken.clear()
    monkeypatch.setattr(sweep.time, "monotonic", lambda: 101)
    assert (sweeper.looks_at(), read_health().troubled_runs) == (["cursed"], [])


def test_a_deposed_sweeper_stops(airflow, new_sweeper):
    sweeper = new_sweeper()
    airflow.add_run("r")
    lease.claim("me", now())
    with pytest.raises(lease.LeaseLost):
        sweeper.sweep()
    assert statuses("r") == []
