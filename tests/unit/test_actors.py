"""Requests in Airflow's event log, and whom they make the actor of what."""

import pytest
from harness.history import at

from airflow_audit_listener.host.tables import actions, attempts, dags, runs
from airflow_audit_listener.model.snapshots import DagVersion

pytestmark = pytest.mark.one_version
DAG = DagVersion(upstream={"b": ["a"], "c": ["b"]}, groups={"group": ["b", "c"]})
REAL = {"dry_run": False}
CLEAR, MARK_TASK = "post_clear_task_instances", "patch_task_instance"


@pytest.fixture
def acted(airflow, journal, monkeypatch):
    """Logs a request, and returns what it did to the run "r"."""
    monkeypatch.setattr(dags, "read", lambda *_: DAG)
    airflow.add_run("earlier", logical_date=at(day=1))
    ref = airflow.add_run("r", tasks="abc", logical_date=at(day=2))

    def act(event, request, **place):
        airflow.log(event, request, **place)
        with journal.connect() as db:
            run = runs.read(db, ref)
            found = actions.read(db, run, attempts.read(db, run), at())
        every = [one for kind in ("mark", "clear", "kill") for one in found.anywhere(kind)]
        assert {one.actor for one in every if one.kind != "kill"} <= {"bob"}
        return sorted(
            " ".join(filter(None, (a.kind, a.task_id, a.state, a.error_type))) for a in every
        )

    return act


def bulk(run_id):
    run = {"dag_id": "d", "dag_run_id": run_id, "state": "failed"}
    return {"actions": [{"action": "update", "entities": [run]}]}


@pytest.mark.parametrize(
    ("event", "request_", "place", "expected"),
    [
        ("patch_dag_run", {"state": "Failed"}, {}, ["mark failed"]),
        ("patch_dag_run", {"note": "seen"}, {}, []),
        ("patch_dag_run", {"state": "failed"}, {"run_id": "earlier"}, []),
        ("bulk_dag_runs", bulk("r"), {"dag_id": "~", "run_id": None}, ["mark failed"]),
        ("bulk_dag_runs", bulk("earlier"), {"dag_id": "~", "run_id": None}, []),
        (MARK_TASK, {"new_state": "success"}, {"task_id": "b"}, ["mark b success"]),
        (MARK_TASK, {"new_state": "success"}, {}, []),
        (
            "patch_task_group_instances",
            {"new_state": "failed", "group_id": "group"},
            {},
            ["mark b failed", "mark c failed"],
        ),
        ("clear_dag_run", REAL, {}, ["clear"]),
        ("clear_dag_run", {}, {}, []),
        (CLEAR, REAL | {"task_ids": ["b"], "include_downstream": True}, {}, ["clear b", "clear c"]),
        (
            CLEAR,
            REAL | {"task_ids": [["b", 0]], "include_upstream": True},
            {},
            ["clear a", "clear b"],
        ),
        (
            CLEAR,
            REAL | {"task_ids": ["a"], "include_future": True},
            {"run_id": "earlier"},
            ["clear a"],
        ),
        (CLEAR, REAL | {"task_ids": ["a"], "include_past": True}, {"run_id": "earlier"}, []),
        ("clear_dag_run_partitions", REAL, {}, []),
        ("clear_dag_run_partitions", REAL | {"clear_task_instances": True}, {}, ["clear"]),
        ("heartbeat timeout", "No heartbeat", {"task_id": "a"}, ["kill a HeartbeatTimeout"]),
        (CLEAR, "not JSON", {}, []),
        (CLEAR, REAL | {"task_ids": [7]}, {}, []),
    ],
)
def test_a_request_reaches_what_it_names_if_it_changes_anything(
    acted, event, request_, place, expected
):
    assert acted(event, request_, **place) == expected


def test_a_request_for_every_dag_has_every_dag_looked_at(airflow, journal):
    airflow.log("clear_dag_runs", REAL, dag_id="~")
    airflow.log("patch_dag_run", {}, dag_id="d")
    airflow.log("trigger_dag_run", {}, dag_id="other")
    with journal.connect() as db:
        assert actions.dags_touched_by_hand(db, at()) == {None, "d"}
