"""Marks, clears and deletions through Airflow's REST API."""

from datetime import UTC, datetime

import pytest
from harness import VERSION
from harness.site import utc

from airflow_audit_listener.demo.sandbox import wait_until

RAN = "1 RUNNING, 1 SUCCESS"


@pytest.fixture
def site(airflow):
    return airflow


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


@pytest.mark.breadth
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
def test_each_mark_on_a_finished_run_is_an_override_at_its_own_time(site):
    site.trigger("remarked")
    site.wait_for_runs("remarked")
    times = [datetime.now(UTC)]
    for state, user in (("success", "alice"), ("failed", "bob"), ("success", "bob")):
        site.mark("remarked", state, user=user)  # faster than the courier looks
        times.append(datetime.now(UTC))
    wait_until(lambda: len(site.overrides("remarked")) == 3, "the marks")
    overrides = site.overrides("remarked")
    told = [(event.status, event.actor) for event in overrides]
    assert told == [("SUCCESS", "alice"), ("FAILED", "bob"), ("SUCCESS", "bob")]
    assert all(times[n] < utc(e.event_time) < times[n + 1] for n, e in enumerate(overrides))


@pytest.mark.skipif(VERSION < (3, 4), reason="it needs 3.4's bulk requests")
def test_bulk_requests_have_their_actors(site):
    run = {"dag_id": "in_bulk", "dag_run_id": "r1"}
    site.trigger("in_bulk")
    site.wait_for_runs("in_bulk")
    update = {"action": "update", "entities": [run | {"state": "success"}]}
    site.api("PATCH", "/dags/~/dagRuns", {"actions": [update]}, "bob")
    assert wait_until(lambda: site.overrides("in_bulk"), "the mark")[0].actor == "bob"
    clears = [
        ("/dags/~/clearDagRuns", {"dag_runs": [run]}),
        ("/dags/in_bulk/clearPartitions", {"run_id": "r1", "clear_task_instances": True}),
    ]
    for ends, (path, body) in enumerate(clears, 2):
        site.api("POST", path, body | {"dry_run": False}, "bob")
        site.api("POST", path, body, "alice")  # a preview
        site.wait_for_runs("in_bulk", ends=ends)
    starts = [event for event in site.events("in_bulk") if event.phase == "START"]
    assert [event.actor for event in starts[2:]] == ["bob"] * 4


@pytest.mark.skipif(VERSION < (3, 4), reason="it needs 3.4's request for a group")
def test_a_mark_on_a_group_is_a_mark_on_its_tasks_and_not_on_the_run(site):
    site.trigger("grouped")
    site.wait_for_story("grouped", "group.inside", "1 RUNNING")
    path = "/dags/grouped/dagRuns/r1/taskGroupInstances/group"
    site.api("PATCH", path, {"new_state": "failed"}, "bob")
    site.wait_for_runs("grouped")
    ends = [site.end_of("grouped", task_id) for task_id in ("group.inside", "after", None)]
    told = [(end.error_type, end.actor) for end in ends]
    assert told == [("MarkedFailed", "bob"), (None, None), ("TaskFailure", None)]


def test_what_a_clear_sweeps_along_has_its_actor(site):
    site.trigger("swept_along")
    site.wait_for_runs("swept_along")
    site.clear("swept_along", "first", user="bob", include_downstream=True)
    site.wait_for_runs("swept_along", ends=2)
    again = [e for e in site.events("swept_along") if (e.phase, e.try_number) == ("START", 2)]
    assert sorted((event.task_id, event.actor) for event in again) == [
        ("first", "bob"),
        ("second", "bob"),
    ]


@pytest.mark.one_version
@pytest.mark.breadth
def test_a_run_that_cannot_be_recorded_is_isolated_named_and_retried(site):
    if site.database.kind != "postgres":
        pytest.skip("needs a constraint on an existing table")
    site.expected_errors.append("Could not reconcile")
    site.sql("ALTER TABLE audit_event ADD CONSTRAINT curse CHECK (dag_id <> 'cursed')")
    site.trigger("cursed")
    wait_until(lambda: site.files_with("cursed r1; next try in 4 s"), "its back-off")
    (problem,) = site.audit_json("status")["problems"]
    assert problem.startswith("a run cannot be recorded: cursed r1: IntegrityError")
    troubled_at = datetime.now(UTC)
    wait_until(
        lambda: utc(site.sql("SELECT swept_at FROM audit_lease")[0][0]) > troubled_at, "sweeps"
    )
    site.courier().kill()  # the next leader takes the run up too, and publishes at once
    wait_until(lambda: site.heartbeat()[0] > troubled_at, "a heartbeat for the other DAGs")
    assert site.heartbeat()[1] == ["cursed"]
    site.sql("ALTER TABLE audit_event DROP CONSTRAINT curse")
    site.wait_for_runs("cursed")
    wait_until(lambda: not site.sql("SELECT 1 FROM audit_trouble"), "the trouble to be over")
    assert (site.end_of("cursed", "breaks").error_type, len(mails(site, "cursed"))) == (
        "ValueError",
        1,
    )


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
    site.deleted_dags.add("reuse_id")
    for ends in (1, 2):
        site.trigger("reuse_id")
        site.wait_for_runs("reuse_id", ends=ends)
        site.api("DELETE", "/dags/reuse_id/dagRuns/r1")
    events = site.events("reuse_id")
    assert site.story("reuse_id") == {"passes": f"{RAN}, {RAN}"}
    assert (len({e.attempt_id for e in events}), len({e.trace_id for e in events})) == (4, 2)


def test_a_run_deleted_in_mid_task_leaves_no_start_open(site):
    site.deleted_dags.add("delete_running")
    start(site, "delete_running")
    # Newer versions of the API refuse this, and `db clean` does not.
    for table in ("task_instance", "dag_run"):
        site.sql(f"DELETE FROM {table} WHERE dag_id = 'delete_running'")
    site.wait_for_runs("delete_running")
    assert site.story("delete_running") == {"waits": "1 RUNNING, 1 REMOVED"}
    assert site.end_of("delete_running").status == "REMOVED"
