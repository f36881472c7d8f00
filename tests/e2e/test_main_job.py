"""Rows, one trace and one mail per run, from DAGs that know nothing of us."""

import pytest
from harness import VERSION, oracle
from harness.site import as_data, utc

from airflow_audit_listener.demo.sandbox import wait_until

pytestmark = pytest.mark.core
DAGS = ("successful", "retried", "mapped", "failed", "ends_from_trigger")
RAN = "1 RUNNING, 1 SUCCESS"


@pytest.fixture(scope="module")
def site(new_site):
    with new_site("core") as site:
        site.up(triggerer=True).trigger(*DAGS)
        site.reached("successful")
        site.wait_for_story("successful", "transform", "1 RUNNING")  # while it is running
        site.open_gate("successful")
        site.wait_for_runs(*DAGS)
        site.wait_for_delivery()
        yield site


def test_every_attempt_has_its_start_and_end(site):
    assert site.story("successful") == {"extract": RAN, "transform": RAN, "load": RAN}
    assert site.story("retried")["wobbly"] == "1 RUNNING, 1 FAILED+retry, 2 RUNNING, 2 SUCCESS"
    assert site.story("mapped") == dict.fromkeys(
        ["numbers", "double[0]", "double[1]", "double[2]", "total"], RAN
    )
    assert site.story("failed") == {
        "prepare": RAN,
        "load_orders": "1 RUNNING, 1 FAILED",
        "load_refunds": "1 RUNNING, 1 FAILED+retry, 2 RUNNING, 2 FAILED",
        "report": "0 UPSTREAM_FAILED",
    }


def test_rows_in_snowflake_match_airflows_tables(site):
    oracle.assert_snowflake_matches_airflow(site)
    unpaired = site.warehouse.query(
        "SELECT 1 FROM ops.pipeline_audit_log WHERE started_at IS NOT NULL "
        "GROUP BY dag_id, task_id, run_id, try_number, map_index HAVING COUNT(*) <> 2"
    )
    assert unpaired == []


def test_a_row_holds_what_the_hooks_and_the_tables_knew(site):
    where = "WHERE task_id = 'load_orders'"
    (row,) = site.warehouse.query(f"SELECT * FROM ops.pipeline_audit_log {where} AND phase = 'END'")
    (theirs,) = site.sql(f"SELECT start_date, end_date, queued_dttm FROM task_instance {where}")
    start, end, queued = map(utc, theirs)
    assert (row["started_at"], row["ended_at"], row["event_time"]) == (start, end, end)
    assert row["duration_sec"] == pytest.approx((end - start).total_seconds())
    assert row["queued_sec"] == pytest.approx((start - queued).total_seconds())
    assert (row["error_type"], row["error_message"]) == ("ConnectionError", "warehouse <b>down</b>")
    assert (row["source"], row["will_retry"], row["actor"]) == ("listener", False, None)
    operator = "_PythonDecoratedOperator" if VERSION == (3, 0) else "@task"  # as Airflow stores it
    assert (row["operator"], row["pool"], row["run_type"]) == (operator, "default_pool", "manual")
    assert row["peak_rss_mb"] > 20
    assert row["loaded_at"] >= end
    assert as_data(row["details"])["cause"].endswith("(core.py:load_orders)")


def test_each_run_is_one_connected_trace_with_the_ids_of_its_rows(site):
    oracle.assert_traces_are_connected(site.collector.spans)
    for dag_id in DAGS:
        ran = [e for e in site.events(dag_id) if e.phase == "END" and e.started_at]
        spans = site.spans(dag_id)
        assert {(s.trace_id, s.span_id) for s in spans} == {(e.trace_id, e.span_id) for e in ran}
        assert len({span.trace_id for span in spans}) == 1
        assert [span.name for span in spans if not span.parent] == [dag_id]


def test_a_failed_attempts_span_carries_the_exception(site):
    (span,) = [span for span in site.spans("failed") if span.name == "failed.load_orders"]
    assert span.error == "ConnectionError: warehouse <b>down</b>"
    assert "raise ConnectionError" in str(span.raw.events[-1])


def test_the_task_log_names_the_ids_of_the_rows(site):
    for dag_id, task_id in (("failed", "load_orders"), ("mapped", "double"), ("retried", "wobbly")):
        end = site.end_of(dag_id, task_id)
        assert site.files_with(f"Audited as attempt {end.attempt_id} in trace {end.trace_id}")


def test_the_failed_run_gets_the_only_mail(site):
    (mail,) = site.mailbox.mails
    assert mail.to == ["team@example.com"]
    assert mail.subject.startswith("[Airflow] failed ")
    assert "2 tasks failed" in mail.subject
    for expected in (
        "load_refunds",
        "warehouse &lt;b&gt;down",
        "Blocks:</b> report",
        f'href="{site.url}/dags/failed',
    ):
        assert expected in mail.html
    details = "".join(part.partition("</details>")[0] for part in mail.html.split("<details")[1:])
    assert "about to load the orders" in details
    assert "raise ConnectionError" in details


def test_end_from_trigger_still_loads_and_ends_in_the_trigger(site):
    assert site.sql("SELECT filename FROM import_error") == []
    assert site.story("ends_from_trigger") == {"wait": RAN}
    assert site.end_of("ends_from_trigger", "wait").source == "reconciler"  # no worker resumed it


@pytest.mark.skipif(VERSION < (3, 0), reason="Airflow 2 hands over through the inbox")
def test_hand_overs_leave_nothing_behind(site):
    table = "xcom_v2" if VERSION >= (3, 4) else "xcom"
    query = f"SELECT x.key FROM {table} AS x"
    assert wait_until(
        lambda: {key for (key,) in site.sql(query)} == {"return_value"}, "XComs to go"
    )
    assert wait_until(lambda: len(site.sql("SELECT 1 FROM variable")) == 1, "only the heartbeat")


def test_the_commands_find_all_well(site):
    assert site.audit_json("status")["healthy"]
    assert site.audit_json("verify") == []
    assert {check["result"] for check in site.audit_json("doctor")} == {"ok"}
    assert [row["task_id"] for row in site.audit_json("report", "flaky")] == ["wobbly"]
