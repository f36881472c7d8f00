"""Secrets never leave Airflow, and any text arrives safely."""

import pytest
from harness import VERSION, oracle
from harness.receivers import attributes_of
from harness.site import as_data

from airflow_audit_listener.demo.sandbox import wait_until

from .conftest import CANARY

LONG_DAG = "d" * 240
DAGS = ("leaks", LONG_DAG, "huge", "queries", "unruly")


@pytest.fixture(scope="module")
def site(airflow):
    airflow.trigger(*DAGS)
    airflow.trigger("slash", run_id="a/b?c")
    airflow.wait_for_runs(*DAGS, "slash")
    airflow.wait_for_delivery()
    return airflow


def test_the_canary_appears_nowhere_not_even_in_part(site):
    (mail,) = site.mailbox.about("leaks")
    assert "logging in with ***" in mail.html
    assert "login with *** was denied" in mail.html
    assert "query ***" in [span.name for span in site.collector.spans]
    everything = {
        "rows": site.warehouse.query("SELECT * FROM ops.pipeline_audit_log"),
        "journal": [
            [tuple(map(str, row)) for row in site.sql(f"SELECT * FROM audit_{name}")]
            for name in ("event", "inbox", "mail", "incident", "thread")
        ],
        "otlp": site.collector.requests,
        "mail": [part.get_content() for part in mail.message.iter_parts()] + [mail.subject],
        "logs": [
            line
            for line in (site.home / "scheduler.out").read_text(errors="replace").splitlines()
            if "audit" in line.lower()
        ],
    }
    assert "grep said: ***" in mail.subject + mail.html
    assert [attributes_of(point) for _, point in site.collector.points("logins")] == [
        {"dsn": "***"}
    ]
    for part in (CANARY[:6], CANARY[-10:], "hunter22"):
        found = [name for name, kept in everything.items() if part in str(kept)]
        assert found == [], part


def test_facts_arrive_redacted(site):
    details = as_data(site.end_of("leaks", "in_facts").details)
    assert details["facts"] == {
        "rows": 1200,
        "source": "s3://***/x",
        "nested": {"list": ["***"]},
        "password": "***",
    }
    assert details["inlets"][0].endswith("key=***")


def test_awkward_text_arrives_as_text(site):
    (row,) = site.warehouse.query(
        f"SELECT * FROM ops.pipeline_audit_log WHERE dag_id = '{LONG_DAG}' AND phase = 'END'"
    )
    expected = "nul\ufffd lone\ufffd emoji😀 'single' \"double\" $word %s ? \\ <script>"
    expected += "\nBcc: x@example.com"
    facts = as_data(row["details"])["facts"]
    assert (row["error_message"], facts["text"], facts["nan"]) == (expected, expected, "nan")
    (mail,) = [mail for mail in site.mailbox.mails if "dddd" in mail.subject]
    assert (mail.to, mail.message["Bcc"]) == (["team@example.com"], None)
    assert "<script>" not in mail.html
    oracle.assert_snowflake_matches_airflow(site)
    oracle.assert_traces_are_connected(site.collector.spans)


@pytest.mark.parametrize("task_id", ["closed_fact", "slow_fact", "exits"])
def test_unruly_code_costs_neither_the_exception_nor_the_other_facts(site, task_id):
    end = site.end_of("unruly", task_id)
    real = "SystemExit" if task_id == "exits" else "ValueError"
    assert real in (end.error_type if VERSION >= (3, 0) else end.error_type + end.error_message)
    if task_id != "exits" or not (3, 0) <= VERSION < (3, 2):  # there `exit()` skips every hook
        assert as_data(end.details)["facts"]["rows"] == 5
    assert end.duration_sec < 60
    assert (site.mailbox.native("unruly"), site.files_with("No audit courier is able")) == ([], [])


def test_a_run_id_that_no_xcom_can_have_still_hands_over(site):
    end = site.end_of("slash", "breaks")
    assert (end.error_type, end.cpu_sec is not None) == ("ValueError", True)
    assert "ValueError" in site.mailbox.about("slash")[0].subject
    wait_until(
        lambda: len(site.sql("SELECT 1 FROM variable")) == 1, "only the heartbeat to be left"
    )


def test_a_50_mb_message_is_cut_visibly(site):
    message = site.end_of("huge", "huge").error_message
    assert message == "z" * 3991 + "… [cut]"


def test_a_forged_hand_over_is_ignored(site):
    end = site.end_of("huge", "forges")
    assert (end.status, end.error_type, end.details) == ("SUCCESS", None, None)
    assert "forge" not in site.mailbox.about("huge")[0].text
    if VERSION >= (3, 0):  # they were taken for hand-overs, and read
        table = "xcom_v2" if VERSION >= (3, 4) else "xcom"
        query = f"SELECT 1 FROM {table} AS x WHERE x.key LIKE '%forged%'"
        wait_until(lambda: len(site.sql(query)) == 1, "only the XCom with another key to be left")


def test_query_ids_of_sql_operators_are_recorded(site):
    assert len(set(as_data(site.end_of("queries", "two").details)["query_ids"])) == 2
