"""Marks, clears and deletions through Airflow's REST API."""

import pytest
from harness import oracle

from airflow_audit_listener.host.sandbox import VERSION, wait_until

RAN = "1 RUNNING, 1 SUCCESS"


@pytest.fixture(scope="module")
def site(new_site):
    with new_site("by_hand") as site:
        yield site.up()
        site.wait_for_delivery()
        oracle.assert_snowflake_matches_airflow(site, deleted_dags=("reuse_id", "delete_running"))
        oracle.assert_traces_are_connected(site.collector.spans)


def start(site, dag_id):
    site.trigger(dag_id)
    site.reached(dag_id)
    site.wait_for_story(dag_id, "waits", "1 RUNNING")


def mails(site, dag_id):
    site.wait_for_delivery()
    return site.mailbox.about(dag_id)


def test_a_running_task_marked_failed(site):
    start(site, "mark_running")
    site.mark("mark_running", "failed", "waits", user="bob")
    site.wait_for_runs("mark_running")
    assert site.story("mark_running")["waits"] == "1 RUNNING, 1 FAILED"
    assert site.end_of("mark_running", "waits").actor == "bob"
    (mail,) = mails(site, "mark_running")
    assert "Marked failed by bob" in mail.subject


def test_a_run_marked_failed_twice_is_mailed_once(site):
    start(site, "mark_run")
    site.mark("mark_run", "failed")
    site.wait_for_runs("mark_run")
    site.mark("mark_run", "failed")
    site.audit("flush")
    assert site.story("mark_run") == {"waits": "1 RUNNING, 1 FAILED", "after": "0 SKIPPED"}
    assert site.end_of("mark_run").actor == site.end_of("mark_run", "waits").actor == "alice"
    (mail,) = mails(site, "mark_run")
    assert "Marked failed by alice" in mail.html


@pytest.mark.core
def test_each_mark_on_a_finished_task_is_an_override(site):
    site.trigger("mark_finished")
    site.wait_for_runs("mark_finished")
    site.mark("mark_finished", "failed", "passes", user="bob")
    site.wait_for_story("mark_finished", "passes", "1 now FAILED")
    assert site.end_of("mark_finished", "passes").actor == "bob"
    assert (
        "Marked failed by bob" in wait_until(lambda: mails(site, "mark_finished"), "mail")[0].html
    )
    site.mark("mark_finished", "success", "passes")
    site.wait_for_story("mark_finished", "passes", f"{RAN}, 1 now FAILED, 1 now SUCCESS")
    assert site.end_of("mark_finished", "passes").actor == "alice"
    assert len(mails(site, "mark_finished")) == 1


@pytest.mark.core
def test_a_cleared_run_that_fails_again_is_a_new_linked_trace_and_is_mailed_again(site):
    site.trigger("clear_finished")
    site.wait_for_runs("clear_finished")
    site.clear("clear_finished", "breaks", user="bob")
    site.clear("clear_finished", "breaks", user="alice", dry_run=True)
    site.wait_for_runs("clear_finished", ends=2)
    assert site.story("clear_finished") == {"breaks": "1 RUNNING, 1 FAILED, 2 RUNNING, 2 FAILED"}
    starts = [event for event in site.events("clear_finished") if event.phase == "START"]
    assert [event.actor for event in starts[2:]] == ["bob", "bob"]
    first, second = mails(site, "clear_finished")
    assert first.message["Message-ID"] != second.message["Message-ID"]
    old, new = sorted(
        (s for s in site.spans("clear_finished") if not s.parent), key=lambda s: s.start
    )
    assert old.trace_id != new.trace_id
    assert [link.span_id.hex() for link in new.raw.links] == [old.span_id]


def test_a_running_task_that_is_cleared_ends_and_is_not_mailed(site):
    start(site, "clear_running")
    site.clear("clear_running", "waits", user="bob")
    wait_until(lambda: "1 FAILED+retry" in site.story("clear_running")["waits"], "try 1 to end")
    site.open_gate("clear_running")
    if VERSION == (3, 0):  # it leaves the task restarting for ever
        site.mark("clear_running", "failed")
    if VERSION <= (3, 0):  # Airflow 2 leaves it running, to pass or to be failed as a zombie
        site.wait_for_runs("clear_running")
        return
    site.wait_for_story("clear_running", "after", RAN)
    site.wait_for_runs("clear_running", ends=2 if VERSION >= (3, 2) else 1)
    assert site.story("clear_running")["waits"].startswith("1 RUNNING, 1 FAILED+retry")
    assert site.end_of("clear_running", "waits", try_number=1).actor == "bob"
    assert mails(site, "clear_running") == []


def test_a_deleted_run_whose_id_is_used_again_is_a_new_run(site):
    for ends in (1, 2):
        site.trigger("reuse_id")
        site.wait_for_runs("reuse_id", ends=ends)
        site.api("DELETE", "/dags/reuse_id/dagRuns/r1")
    events = site.events("reuse_id")
    assert site.story("reuse_id") == {"passes": f"{RAN}, {RAN}"}
    assert (len({e.attempt_id for e in events}), len({e.trace_id for e in events})) == (4, 2)


def test_a_run_deleted_in_mid_task_leaves_no_start_open(site):
    start(site, "delete_running")
    # Newer versions of the API refuse this, and `db clean` does not.
    for table in ("task_instance", "dag_run"):
        site.sql(f"DELETE FROM {table} WHERE dag_id = 'delete_running'")
    site.wait_for_runs("delete_running")
    assert site.story("delete_running") == {"waits": "1 RUNNING, 1 REMOVED"}
    assert site.end_of("delete_running").status == "REMOVED"
