"""The leader's threads and housekeeping, and the heartbeat that tasks read."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import pytest
from harness.carrier import read_health
from harness.history import append, attempts

from airflow_audit_listener.courier import leader
from airflow_audit_listener.demo.sandbox import wait_until
from airflow_audit_listener.host.runtime import heartbeat
from airflow_audit_listener.journal import lease, schema, seals, trouble
from airflow_audit_listener.model.events import now
from airflow_audit_listener.model.settings import Settings
from airflow_audit_listener.model.snapshots import RunRef
from airflow_audit_listener.sinks import registry
from airflow_audit_listener.sinks.base import Receipt, Sink

pytestmark = [pytest.mark.one_version, pytest.mark.usefixtures("airflow")]


class Tap(Sink):
    """All that a new sink needs."""

    name, remedy = "tap", "Turn it."

    def deliver(self, events):
        self.received += events
        return Receipt(sent=True)

    def check(self):
        return "it runs"


@pytest.fixture(autouse=True)
def tap(monkeypatch):
    monkeypatch.setattr(Tap, "received", [], raising=False)
    monkeypatch.setattr(registry, "known", lambda: [Tap])
    monkeypatch.setattr(leader, "_RENEW_SECONDS", 0.05)
    monkeypatch.setattr(leader, "_POLL_SECONDS", 0.05)
    return Tap


@contextmanager
def leading(term, settings=None, **options):
    stop, before = threading.Event(), set(threading.enumerate())
    with ThreadPoolExecutor() as pool:
        try:
            yield pool.submit(leader.Leader(settings or Settings(), term, **options).lead, stop)
        finally:
            stop.set()
    for thread in set(threading.enumerate()) - before:
        thread.join(60)
        assert not thread.is_alive()


@pytest.fixture
def vouches_for(journal, monkeypatch):
    """Asks as a task would, with the stored Variable as its only secret."""

    def ask(dag_id):
        with journal.connect() as db:
            value = db.exec_driver_sql("SELECT val FROM variable").scalar()
        if value:
            with monkeypatch.context() as task:
                task.setenv(f"AIRFLOW_VAR_{heartbeat.HEARTBEAT.upper()}", value)
                return heartbeat.mail_is_working(dag_id)
        return None

    return ask


@pytest.mark.parametrize("is_archive", [False, True])
def test_a_new_sink_gets_new_events_and_an_archive_also_the_old(
    airflow, term, monkeypatch, is_archive
):
    monkeypatch.setattr(Tap, "is_archive", is_archive)
    append(attempts(1, "old"))
    with leading(term, standing_in=True):
        airflow.add_run("new")
        wait_until(lambda: any(event.run_id == "new" for event in Tap.received), "the new run")
    assert any(event.run_id == "old" for event in Tap.received) == is_archive


def test_a_leader_renews_its_lease_and_steps_down_when_it_has_lost_it(term):
    with leading(term) as lead:
        wait_until(lambda: read_health().heartbeat_at > term.began_at, "a renewal")
        wait_until(lambda: read_health().swept_at, "a sweep")
        lease.claim("me", now())
        assert isinstance(lead.exception(60), lease.LeaseLost | None)


def test_a_fault_in_the_sweep_ends_the_term(term, monkeypatch):
    monkeypatch.setattr(leader.Sweeper, "sweep", lambda _, hurried: 1 / 0)
    with leading(term, standing_in=True) as lead:
        assert isinstance(lead.exception(60), ZeroDivisionError)


def test_so_does_a_sweep_that_hangs(term, monkeypatch):
    monkeypatch.setattr(leader, "_HUNG_SECONDS", 0)
    with leading(term, standing_in=True) as lead:
        assert "hangs" in str(lead.exception(60))


@pytest.mark.parametrize(
    ("is_archive", "problems", "left"), [(True, {}, 0), (False, {}, 2), (True, {"any": "bad"}, 2)]
)
def test_only_with_an_archive_and_good_settings_is_the_journal_pruned(
    term, monkeypatch, is_archive, problems, left
):
    monkeypatch.setattr(Tap, "is_archive", is_archive)
    append(attempts(1))
    one = leader.Leader(Settings(retention_days=0, problems=problems), term)
    one._deliveries["tap"]._round()
    with lease.writing(term) as db:
        seals.close(db)
    one._prune()
    assert len(append([])) == left


def test_the_leader_vouches_for_mail_once_it_has_swept_and_a_stand_in_never(term, vouches_for):
    with leading(term, standing_in=True):
        wait_until(lambda: read_health().swept_at, "a sweep")
    assert vouches_for("d") is None
    with leading(term):
        assert wait_until(lambda: vouches_for("d"), "the heartbeat")


@pytest.mark.parametrize(("troubled", "expected"), [(1, [False, True]), (101, [False, False])])
def test_but_not_for_dags_with_a_troubled_run(term, vouches_for, troubled, expected):
    with lease.writing(term, swept_at=now()) as db:
        for number in range(troubled):
            trouble.note(db, RunRef(number, f"cursed_{number}", "r"), "a fault of ours")
    leader.Leader(Settings(), term)._publish_health()
    assert [vouches_for("cursed_0"), vouches_for("d")] == expected


@pytest.mark.parametrize("carries_mail", [False, True])
def test_nor_while_the_sink_that_mails_is_stuck(term, vouches_for, monkeypatch, carries_mail):
    monkeypatch.setattr(Tap, "carries_mail", carries_mail)
    one = leader.Leader(Settings(), term)
    append(attempts(1))
    with lease.writing(term, swept_at=now()) as db:
        db.execute(schema.event.update().values(loaded_at=now() - timedelta(minutes=11)))
    one._publish_health()
    assert vouches_for("d") == (not carries_mail)


@pytest.mark.parametrize("value", [" ", "soon", "2027-01-01T00:00:00"])
def test_a_heartbeat_that_cannot_be_read_vouches_for_nothing(monkeypatch, value):
    monkeypatch.setenv(f"AIRFLOW_VAR_{heartbeat.HEARTBEAT.upper()}", value)
    assert not heartbeat.mail_is_working("d")
