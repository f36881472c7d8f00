"""Which requests took effect. What Airflow really logs is for `e2e` to prove."""

import pytest
from harness.history import at
from hypothesis import given
from hypothesis import strategies as st

from airflow_audit_listener import journal
from airflow_audit_listener.changes import explain
from airflow_audit_listener.changes.clerk import Clerk
from airflow_audit_listener.host.database import engine
from airflow_audit_listener.model.changes import PRESENT, Request, Thing
from airflow_audit_listener.model.settings import Settings


def pool(slots):
    if slots is None:
        return Thing(kind="pool", name="p")
    return Thing(kind="pool", name="p", state=PRESENT, stored=slots, fields={"slots": slots})


def request(verb, second, slots=None, name="p", via="api"):
    return Request(
        "pool",
        name,
        verb,
        at(second),
        f"user{second}",
        via,
        None,
        {"slots": slots} if slots else {},
    )


def told(before, after, *asked, seen=0):
    steps = explain.steps(pool(before), pool(after), asked, at(seen))
    return [(step.verb, step.request and step.request.actor) for step in steps]


@given(st.lists(st.tuples(st.sampled_from(["create", "update", "set", "delete"]), st.booleans())))
def test_the_changes_do_not_depend_on_when_the_courier_looks(script):
    slots, seen, seen_at, asked, done, found = None, pool(None), at(), [], [], []
    for number, (verb, then_looks) in enumerate([*script, ("set", True)], 1):
        sent = None if verb == "delete" else str(number)
        asked.append(request(verb, 100 * number, sent))
        if verb == "set" or (verb == "create") == (slots is None):
            done.append((verb if verb != "set" else "update" if slots else "create", asked[-1]))
            slots = sent
        if then_looks:
            found += explain.steps(seen, pool(slots), asked, seen_at)
            seen, seen_at = pool(slots), at(100 * number + 1)
            seen.asked_at = found[-1].request.at if found else None
    assert [step[:2] for step in found] == done


def test_a_refused_request_gets_no_credit_for_another():
    assert told("1", "2", request("update", 1, "2"), request("update", 2, "3")) == [
        ("update", "user1")
    ]
    assert told(None, "2", request("create", 1, "9"), request("create", 2, "2")) == [
        ("create", "user2")
    ]
    assert told("1", "2", request("update", 1), request("update", 7), seen=5) == [
        ("update", "user7")
    ]
    assert told("1", "2", request("update", 1), seen=20) == [("update", None)]
    assert told("1", "1", request("update", 1), request("delete", 2)) == []


def test_a_slow_command_and_a_request_that_names_nothing_still_have_their_actors():
    assert told("1", "2", request("set", 1, via="cli_pool_set"), seen=20) == [("update", "user1")]
    assert told(None, "2", request("set", 1, name=None)) == [("create", "user1")]
    assert told(None, None, request("set", 1, name=None)) == []
    assert told("1", "2", request("update", 1, "9")) == [("update", "user1")]


@pytest.fixture
def look(airflow, term):
    def look():
        Clerk(Settings(exclude_dags=("tmp_*",))).look(term, hurried=True)
        with engine().connect() as db:
            return [(one.action, one.target, one.actor) for one in journal.read_all(db)]

    assert look() == []
    return look


@pytest.mark.one_version
def test_requests_in_bulk_and_by_pattern(airflow, look):
    for dag_id in ("e", "tmp_1"):
        airflow.insert("dag", dag_id=dag_id, is_paused=True)
    airflow.insert("variable", key="audit_mail_heartbeat", val="ours")
    assert look() == []
    entities = [{"key": "a", "value": "***"}, {"key": "refused", "value": "***"}]
    airflow.log(
        "bulk_variables", {"actions": [{"action": "create", "entities": entities}]}, None, None
    )
    airflow.insert("variable", key="a", val="1")
    airflow.log("patch_dags", {"dag_id_pattern": "~", "is_paused": False}, None, None, user="ana")
    airflow.change("dag", {}, is_paused=False)
    airflow.log("paused", "[('dag_id', 'd'), ('is_paused', True)]", run_id=None, user="scheduler")
    airflow.change("dag", {"dag_id": "d"}, is_paused=True)
    for nonsense in ("", "[]", '{"actions": 1}', '{"full_command": "("}'):
        airflow.log("bulk_pools", nonsense)
    expected = [
        ("create_variable", "a", "bob"),
        ("unpause", "e", "ana"),
        ("pause", "d", "scheduler"),
    ]
    assert look() == look() == expected


@pytest.mark.one_version
def test_a_run_from_before_we_watched_is_known_by_its_tasks_entries(airflow, look):
    airflow.insert("log", event="success", dag_id="d", run_id="old", try_number=1, dttm=at())
    for run_id in ("old", "never"):
        airflow.log("delete_dag_run", {"method": "DELETE"}, run_id=run_id)
    assert look() == look() == [("delete_run", "old", "bob")]
