"""Couriers that come back with other settings, or after a time off."""

from datetime import UTC, datetime

import pytest
from harness import oracle
from harness.site import utc

from airflow_audit_listener.demo.sandbox import wait_until
from airflow_audit_listener.reconciler.draft import HINT_PATIENCE

pytestmark = pytest.mark.breadth
OFF = {"AIRFLOW__AUDIT__ENABLED": "False"}


@pytest.fixture(scope="module")
def running(new_site):
    with new_site("interrupted", AIRFLOW__AUDIT__EMBEDDED_COURIER="False") as site:
        site.up().audit("flush")
        yield site


@pytest.fixture
def site(running):
    yield running
    if "courier" in running.processes:
        running.stop_courier()


def fail(site, dag_id, *run_ids):
    for run_id in run_ids:
        site.trigger(dag_id, run_id=run_id)
    failed = "SELECT run_id FROM dag_run WHERE dag_id = :dag_id AND state = 'failed'"
    wait_until(lambda: set(run_ids) <= {r for (r,) in site.sql(failed, dag_id=dag_id)}, "failures")


def test_failures_from_a_time_off_have_their_exceptions_and_are_one_summary(site):
    site.kill("scheduler")
    site.start_scheduler(**OFF)
    fail(site, "bad", "off1", "off2", "off3")
    fail(site, "in_bash", "off")
    site.kill("scheduler")
    site.start_scheduler()
    ended_at = utc(site.sql("SELECT MAX(end_date) FROM dag_run")[0][0])
    wait_until(lambda: datetime.now(UTC) > ended_at + HINT_PATIENCE, "no hint to be expected")
    site.mailbox.mails.clear()
    site.audit("flush")
    ends = [e for e in site.events("bad") if e.task_id and e.phase == "END" and "off" in e.run_id]
    assert [end.cause for end in ends] == ["ValueError: it broke (kit.py:body)"] * 3
    assert site.end_of("in_bash", "breaks").cause == "ShellError: no-such-tool: command not found"
    (mail,) = [mail for mail in site.mailbox.mails if mail.subject.startswith("[Airflow]")]
    assert mail.subject.startswith(
        "[Airflow] 4 runs failed in 2 DAGs while notices were held up - ValueE"
    )


@pytest.mark.one_version
def test_a_run_goes_on_as_one_when_deployment_is_changed(site):
    site.start_courier()
    site.trigger("renamed")
    site.wait_for_story("renamed", "waits", "1 RUNNING")
    site.stop_courier()
    site.start_courier(AIRFLOW__AUDIT__DEPLOYMENT="another")
    site.open_gate("renamed")
    site.wait_for_runs("renamed")
    assert [e.status for e in site.events("renamed") if not e.task_id] == ["RUNNING", "SUCCESS"]


@pytest.mark.one_version
def test_a_leader_that_lacks_a_sinks_settings_loses_none_of_its_backlog(site):
    lacking = {"AIRFLOW__AUDIT__SNOWFLAKE_CONN_ID": "", "OTEL_LOGS_EXPORTER": "none"}
    fail(site, "bad", "lacking")
    before = len(site.collector.logs)
    done = site.audit("flush", check=False, **lacking)
    assert (done.returncode, "flush --forget logs" in done.stderr) == (1, True)
    assert "still configured" in site.audit("flush", "--forget", "logs", check=False).stderr
    site.audit("flush")
    assert len(site.collector.logs) == before + 2
    oracle.assert_snowflake_matches_airflow(site)
    site.audit("flush", "--forget", "Logs", OTEL_LOGS_EXPORTER="none")
    assert site.sql("SELECT 1 FROM audit_sink WHERE name = 'logs'") == []


@pytest.mark.one_version
def test_a_relay_that_refuses_everyone_stops_the_heartbeat(site):
    site.mailbox.refusals["*"] = "554 5.7.1 Relay access denied"
    fail(site, "bad", "refused")
    failed_at = datetime.now(UTC)
    assert "mail is failing" in site.audit("flush", check=False).stderr
    site.sql("DELETE FROM variable")
    site.start_courier()
    site.wait_for_heartbeat()
    assert site.heartbeat()[0] < failed_at
    site.mailbox.refusals.clear()
    wait_until(lambda: any("Run refused " in mail.text for mail in site.mailbox.mails), "the mail")


@pytest.mark.one_version
def test_nothing_is_recorded_while_exclude_dags_is_bad_and_nothing_is_lost(site):
    fail(site, "bad", "meanwhile")
    fail(site, "pii_orders", "meanwhile")
    done = site.audit("flush", check=False, AIRFLOW__AUDIT__EXCLUDE_DAGS="^pii_.*")
    assert "the reconciler is paused: [audit] exclude_dags" in done.stderr
    assert [event for event in site.events() if event.run_id == "meanwhile"] == []
    site.audit("flush", AIRFLOW__AUDIT__EXCLUDE_DAGS='"pii_*"')
    assert {event.dag_id for event in site.events() if event.run_id == "meanwhile"} == {"bad"}
    site.api("DELETE", "/dags/pii_orders/dagRuns/meanwhile")
