"""Nothing is lost when a sink, the courier, the scheduler or the database fails."""

import itertools
import math

import psutil
import pytest
from harness import oracle

from airflow_audit_listener.demo.sandbox import wait_until

pytestmark = pytest.mark.one_version
FAULTS = ("refused", "reply lost")
MORE_FAULTS = ("hung", "server error", "login expired", "wrong password")
_runs = itertools.count()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_all_arrived(site):
    site.wait_for_delivery()
    oracle.assert_snowflake_matches_airflow(site)
    oracle.assert_traces_are_connected(site.collector.spans)
    ended = {e.span_id for e in site.events() if e.phase == "END" and e.started_at}
    assert {span.span_id for span in site.collector.spans} == ended
    failed_runs = [e for e in site.events() if not e.task_id and e.status == "FAILED"]
    ours = [mail for mail in site.mailbox.mails if mail.subject.startswith("[Airflow]")]
    assert len({mail.message["Message-ID"] for mail in ours}) == len(failed_runs)


def fail_a_run(site):
    before = sum(not event.task_id and event.phase == "END" for event in site.events("bad"))
    site.trigger("bad", run_id=f"r{next(_runs)}")
    site.wait_for_runs("bad", ends=before + 1)


def stop_gracefully(site, name):
    courier = site.courier(name)
    site.stop_scheduler(name)
    wait_until(lambda: has_ended(courier), "the courier to end", 60)


def sink(site, name):
    return site.sql("SELECT * FROM audit_sink WHERE name = :name", name=name)[0]


@pytest.mark.breadth
def test_the_courier_rides_out_a_restart_of_the_database(new_site, database):
    if database.kind == "sqlite":
        pytest.skip("SQLite has no server")
    with new_site("simple", AIRFLOW__AUDIT__EMBEDDED_COURIER="no") as site:
        site.expected_errors += ["Could not reconcile", "housekeeping failed"]
        site.prepare()
        site.start("courier", "airflow-audit", "courier")
        wait_until(lambda: site.files_with(" leads"), "the courier to lead")
        database.stop()
        try:
            wait_until(lambda: site.files_with("The audit courier cannot work"), "its complaint")
        finally:
            database.start()
        site.start_core()
        fail_a_run(site)
        assert_all_arrived(site)


@pytest.fixture(
    scope="module", params=["merge", pytest.param("streaming", marks=pytest.mark.breadth)]
)
def site(new_site, request):
    with new_site("simple", ingest=request.param, OTEL_EXPORTER_OTLP_TIMEOUT="2000") as site:
        site.expected_errors += ["Could not reconcile", "housekeeping failed"]
        yield site.up()


@pytest.fixture
def no_fault_of_ours(site):
    """Only a crash excuses those errors; a sink's outage does not."""

    def logged():
        text = "".join(file.read_text(errors="replace") for file in site.home.glob("*.out"))
        return [text.count(sign) for sign in site.expected_errors]

    before = logged()
    yield
    assert logged() == before


@pytest.mark.parametrize(
    "fault", [*FAULTS, *(pytest.param(fault, marks=pytest.mark.breadth) for fault in MORE_FAULTS)]
)
@pytest.mark.usefixtures("no_fault_of_ours")
def test_every_sink_recovers_from(site, emulator, fault):
    servers = (emulator, site.collector, site.mailbox)
    if fault == "refused":
        emulator.stop(), site.collector.__exit__(), site.mailbox.__exit__()
    for server in servers:
        server.fault = fault
    try:
        fail_a_run(site)
        if fault == "refused":
            names = ("snowflake", "traces", "mail")
            wait_until(lambda: all(sink(site, name).last_error for name in names), "errors")
            assert site.audit("status", check=False).returncode == 1
        else:
            wait_until(lambda: all(s.faults_served[fault] for s in servers), "each sink to try")
    finally:
        for server in servers:
            server.fault = None
        if fault == "refused":
            emulator.start(), site.collector.__enter__(), site.mailbox.__enter__()
    assert_all_arrived(site)


@pytest.mark.usefixtures("no_fault_of_ours")
def test_one_sinks_trouble_does_not_delay_another(site, emulator):
    mails, hangs = len(site.mailbox.mails), emulator.faults_served["hung"]
    emulator.fault = "hung"
    try:
        fail_a_run(site)
        root = site.end_of("bad")
        wait_until(lambda: emulator.faults_served["hung"] > hangs, "Snowflake to hang")
        wait_until(lambda: len(site.mailbox.mails) > mails, "the mail")
        wait_until(lambda: root.span_id in {s.span_id for s in site.collector.spans}, "the trace")
        assert sink(site, "snowflake").acked_seq < root.seq
    finally:
        emulator.fault = None
    assert_all_arrived(site)


@pytest.mark.usefixtures("no_fault_of_ours")
@pytest.mark.breadth
def test_what_a_sink_will_never_take_is_set_aside_and_can_be_replayed(site):
    site.collector.poison = b"good.first"
    site.trigger("good")
    site.wait_for_runs("good")
    site.wait_for_delivery()
    assert {span.name for span in site.spans("good")} == {"good", "good.second"}
    (traces,) = [one for one in site.audit_json("status")["sinks"] if one["name"] == "traces"]
    assert (traces["set_aside"], traces["pending"]) == (1, 0)
    assert "INVALID_ARGUMENT" in traces["set_aside_reason"]
    site.collector.poison = None
    site.audit("flush", "--replay")
    assert_all_arrived(site)
    assert site.audit("status").stdout.endswith("Healthy.\n")


def test_a_killed_courier_is_restarted_and_catches_up(site):
    courier = site.courier()
    wait_until(lambda: site.files_with(" leads"), "the courier to lead")
    courier.suspend()
    site.trigger("busy")
    wait_until(
        lambda: site.sql("SELECT 1 FROM dag_run WHERE dag_id = 'busy' AND state = 'failed'"),
        "the run's end",
    )
    courier.kill()
    site.wait_for_runs("busy")
    assert site.story("busy")["work[1]"] == "1 RUNNING, 1 FAILED+retry, 2 RUNNING, 2 SUCCESS"
    assert_all_arrived(site)


@pytest.mark.breadth
def test_no_courier_outlives_its_scheduler_and_the_next_one_finishes_the_run(site):
    site.trigger("gated")
    site.wait_for_story("gated", "waits", "1 RUNNING")
    courier, scheduler = site.courier(), psutil.Process(site.processes["scheduler"].pid)
    workers = set(scheduler.children(recursive=True)) - {courier}
    scheduler.kill()
    try:
        wait_until(lambda: has_ended(courier), "the courier to end", 30)
        site.open_gate("gated")
        wait_until(
            lambda: site.sql(
                "SELECT 1 FROM task_instance WHERE task_id = 'waits' AND state = 'success'"
            ),
            "the task",
        )
    finally:
        for worker in workers:
            if not has_ended(worker):
                worker.kill()
    site.kill("scheduler")
    site.start_scheduler()
    site.wait_for_runs("gated")
    assert_all_arrived(site)


@pytest.mark.breadth
def test_a_frozen_leader_is_replaced_and_changes_nothing_when_it_thaws(site):
    if site.database.kind == "sqlite":
        pytest.skip("SQLite allows one scheduler")
    fail_a_run(site)  # so its courier leads
    site.wait_for_delivery()
    frozen, mails = site.courier(), len(site.mailbox.about("bad"))
    site.start_scheduler("second")
    standby = site.courier("second")
    wait_until(lambda: "is ready" in (site.home / "second.out").read_text(), "the standby")
    assert not [m.path for m in standby.memory_maps() if "snowflake" in m.path or "grpc" in m.path]
    frozen.suspend()
    fail_a_run(site)
    site.wait_for_delivery()
    frozen.resume()
    fail_a_run(site)
    assert_all_arrived(site)
    assert f":{site.processes['second'].pid}:" in site.audit_json("status")["leader"]
    assert len(site.mailbox.about("bad")) == mails + 2
    stop_gracefully(site, "second")


def test_a_stopped_scheduler_takes_its_courier_and_the_next_may_write_the_other_way(site, emulator):
    pipe, hangs = emulator.snowpipe, emulator.faults_served["hung"]
    is_streaming = site.env["AIRFLOW__AUDIT__SNOWFLAKE_INGEST"] == "streaming"
    pipe.commit_seconds, emulator.fault = math.inf, None if is_streaming else "hung"
    try:
        fail_a_run(site)
        wait_until(lambda: pipe.held or emulator.faults_served["hung"] > hangs, "rows on their way")
        stop_gracefully(site, "scheduler")
    finally:
        pipe.commit_seconds, emulator.fault = 0.2, None
    assert site.sql("SELECT holder FROM audit_lease") == [(None,)]
    site.env |= site.warehouse.ingest_env("merge" if is_streaming else "streaming")
    site.start_scheduler()
    assert_all_arrived(site)
    if not is_streaming:
        assert_streaming_rides_out_a_kill_and_names_a_dropped_row(site, emulator)
    assert site.audit_json("verify") == []


def assert_streaming_rides_out_a_kill_and_names_a_dropped_row(site, emulator):
    pipe, statements = emulator.snowpipe, emulator.sql_requests
    pipe.commit_seconds, emulator.poison = math.inf, "ValueError"
    try:
        fail_a_run(site)
        wait_until(lambda: pipe.held, "an append")
        assert sink(site, "snowflake").acked_seq < site.end_of("bad").seq
        assert emulator.sql_requests == statements
        site.courier().kill()
        site.sql("UPDATE audit_lease SET holder = NULL")
        pipe.commit_seconds = 0.2
        site.wait_for_delivery()
    finally:
        pipe.commit_seconds, emulator.poison = 0.2, None
    assert "Snowpipe Streaming dropped" in site.audit("status", check=False).stdout
    assert {row["difference"] for row in site.audit_json("verify")} == {"set aside"}
    site.audit("flush", "--resend")
    assert_all_arrived(site)
    assert "can stream" in site.audit("doctor").stdout
