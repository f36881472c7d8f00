"""Which code ran, who changed what through the REST API, and the auditor's queries."""

import json
import re
from pathlib import Path

import pytest
from harness import VERSION
from harness.site import as_data

from airflow_audit_listener.demo.sandbox import wait_until

from .conftest import CANARY

VALUE = "a-value-that-nothing-masks"
GUIDE = Path(__file__).parents[3] / "docs" / "auditing.md"


def told(changes):
    return [(change.action, change.actor, change.target) for change in changes]


def wait_for(site, count, dag_id, but="dag_version"):
    def found():
        own = [change for change in site.changes(dag_id) if change.action != but]
        return len(own) >= count and sorted(own, key=lambda change: change.event_time)

    return wait_until(found, f"{count} changes")


@pytest.fixture(scope="module")
def story(airflow):
    """A run is triggered, marked, cleared onto a new version and deleted, amid idle requests."""
    site, conf = airflow, {"table": VALUE, "day": 3}
    site.deleted_dags.add("changed")
    site.trigger("changed", conf=conf)
    site.trigger("changed", user="bob", ok=False)
    site.trigger("changed", run_id="r2", user="bob", conf=dict(reversed(conf.items())))
    site.wait_for_runs("changed", ends=2)

    site.clear("changed", "breaks", dry_run=True)
    site.clear("changed", "passes", only_failed=True)
    task = "/dags/changed/dagRuns/r1/taskInstances/breaks"
    site.api("PATCH", task, {"new_state": "nonsense"}, ok=False)
    note = {"note": f"See ftp://me:{CANARY}@files"} if VERSION >= (3, 0) else {"dry_run": False}
    site.api("PATCH", task, {"new_state": "success"} | note, "bob")
    site.wait_for_story("changed", "breaks", "now SUCCESS")

    (site.home / "second-version").touch()
    site.run(
        "airflow", "dags", "reserialize", AIRFLOW__CORE__MIN_SERIALIZED_DAG_UPDATE_INTERVAL="0"
    )
    site.clear(
        "changed", "passes", "bob", **{"run_on_latest_version": True} if VERSION >= (3, 1) else {}
    )
    site.wait_for_story("changed", "passes", "2 SUCCESS")
    site.wait_for_runs("changed", ends=3)
    site.api("DELETE", "/dags/changed/dagRuns/never", user="bob", ok=False)
    site.api("DELETE", "/dags/changed/dagRuns/r2")
    site.api("DELETE", "/dags/changed/dagRuns/r2", user="bob", ok=False)
    wait_for(site, 5, "changed")
    site.audit("flush")
    return site


def test_only_what_took_effect_on_a_run_is_a_change(story):
    changes = wait_for(story, 5, "changed")
    assert told(changes) == [
        ("trigger", "alice", "r1"),
        ("trigger", "bob", "r2"),
        ("mark", "bob", "breaks"),
        ("clear", "bob", "passes"),
        ("delete_run", "alice", "r2"),
    ]
    note = "See ftp://me:***@files" if VERSION >= (3, 0) else None
    assert as_data(changes[2].details).get("note") == note


def test_rows_say_which_code_ran_and_with_what_inputs(story):
    first, second = (story.end_of("changed", "passes", number) for number in (1, 2))
    (*_, version) = (
        change for change in story.changes("changed") if change.action == "dag_version"
    )
    assert first.dag_version != second.dag_version == version.target
    bundle = "dags-folder" if VERSION >= (3, 0) else None
    assert (first.owner, first.bundle_name, first.bundle_version) == ("ben", bundle, None)
    starts = [e for e in story.events("changed") if not e.task_id and e.phase == "START"]
    (inputs,) = {json.dumps(as_data(start.details)) for start in starts}
    assert (json.loads(inputs)["conf_keys"], starts[0].owner) == (["day", "table"], "ana, ben")
    assert VALUE not in str(story.warehouse.query("SELECT * FROM ops.pipeline_run_log"))


@pytest.mark.core
def test_settings_and_pauses_are_recorded_by_name_if_they_took_effect(airflow):
    site, count = airflow, 0
    variable, pool = {"key": "region", "value": VALUE}, {"name": "narrow", "slots": 1}
    pool |= {"include_deferred": False, "description": "one at a time"}
    connection = {"connection_id": "lake", "conn_type": "generic", "password": VALUE}
    rounds = [
        [
            ("POST", "/variables", variable),
            ("POST", "/pools", pool),
            ("POST", "/connections", connection),
        ],
        [
            ("PATCH", "/variables/region", variable | {"value": VALUE * 2}),
            ("PATCH", "/pools/narrow", pool | {"slots": 2}),
            ("PATCH", "/connections/lake", connection | {"host": VALUE}),
        ],
        [
            ("DELETE", path, None)
            for path in ("/variables/region", "/pools/narrow", "/connections/lake")
        ],
    ]
    failing = [
        [("POST", "/connections", connection), ("DELETE", "/variables/never", None)],
        [("PATCH", "/pools/narrow", pool | {"slots": "many"})],
        [("DELETE", "/pools/default_pool", None), ("DELETE", "/pools/narrow", None)],
    ]
    for good, bad in zip(rounds, failing, strict=True):
        for request in good:
            site.api(*request)
        for request in bad:
            site.api(*request, user="bob", ok=False)
        changes = wait_for(site, count := count + 3, "")
    names = {"variable": "region", "pool": "narrow", "connection": "lake"}
    verbs = ("create", "update", "delete")
    assert told(changes) == [(f"{v}_{kind}", "alice", names[kind]) for v in verbs for kind in names]
    assert [as_data(one.details)["fields"] for one in changes[3:6]] == [
        ["val"],
        ["slots"],
        ["host"],
    ]
    assert VALUE not in str([changes, site.sql("SELECT * FROM audit_thing")])

    asked = [("bob", False), ("alice", True), ("bob", True), ("bob", False)]
    for user, paused in asked[1::2] if VERSION == (3, 0) else asked:  # it logs no direction
        site.api("PATCH", "/dags/toggled", {"is_paused": paused}, user)
    assert told(wait_for(site, 2, "toggled")) == [
        ("pause", "alice", "toggled"),
        ("unpause", "bob", "toggled"),
    ]


@pytest.mark.skipif(VERSION < (3, 1), reason="it needs approvals")
def test_approvals_backfills_and_the_marks_that_airflow_does_not_log(airflow):
    site, run = airflow, "/dags/approved/dagRuns/r1"
    site.trigger("approved")
    days = {"from_date": "2024-01-01T00:00:00Z", "to_date": "2024-01-01T12:00:00Z"}
    site.api("POST", "/backfills/dry_run", {"dag_id": "backfilled"} | days)
    site.api("POST", "/backfills", {"dag_id": "backfilled"} | days, "bob")
    waiting = "SELECT 1 FROM task_instance WHERE state IN ('deferred', 'awaiting_input')"
    wait_until(lambda: site.sql(f"{waiting} AND dag_id = 'approved'"), "the question")
    answer = (f"{run}/taskInstances/sign_off/-1/hitlDetails", {"chosen_options": ["Approve"]})
    site.api("PATCH", *answer, "bob")
    site.api("PATCH", *answer, "alice", ok=False)
    site.wait_for_runs("approved", "backfilled")
    # Airflow 3.3 can fail a task that is answered this soon.
    other = "failed" if site.end_of("approved", "sign_off").status == "SUCCESS" else "success"
    update = {"action": "update", "entities": [{"task_id": "sign_off", "new_state": other}]}
    site.api("PATCH", f"{run}/taskInstances", {"actions": [update]})
    _, approval, mark = wait_for(site, 3, "approved")
    assert told([approval, mark]) == [("approval", "bob", "sign_off"), ("mark", None, "sign_off")]
    assert as_data(approval.details)["chosen"] == ["Approve"]
    assert told(wait_for(site, 1, "backfilled")) == [("backfill", "bob", "backfilled")]


@pytest.mark.skipif(VERSION < (3, 1), reason="it needs approvals")
def test_each_query_in_the_auditors_guide_has_an_answer(story):
    """Some answers come from the two tests above."""
    story.audit("flush")
    story.audit("schema", "--apply")
    queries = re.findall(r"```sql\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    answers = [story.warehouse.query(query.replace("'orders'", "'changed'")) for query in queries]
    assert (
        len(answers),
        [query for query, rows in zip(queries, answers, strict=True) if not rows],
    ) == (8, [])
    code, by_hand, same_inputs, *_, broken_links = answers
    assert {row["dag_version"] for row in code if row["task_id"] == "passes"} == {"1", "2"}
    assert ("bob", "See ftp://me:***@files") in {(row["actor"], row["note"]) for row in by_hand}
    assert [row["runs"] for row in same_inputs] == [2]
    assert [row["broken_links"] for row in broken_links] == [0]
    marked = story.audit_json("report", "attempts", "--dag", "changed", "--run", "r1")
    assert [row["task_id"] for row in marked if row["by_hand"]] == ["breaks"]
    assert [row for row in story.audit_json("verify") if "journal" not in row["difference"]] == []
