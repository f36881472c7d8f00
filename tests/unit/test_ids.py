"""Ids that have been stored or sent never change, or rows would double and threads break."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from harness import VERSION
from harness.carrier import Carrier
from harness.history import append, at, rows
from harness.site import utc
from hypothesis import given
from hypothesis import strategies as st

from airflow_audit_listener import journal
from airflow_audit_listener.channels import content
from airflow_audit_listener.channels.mail import render
from airflow_audit_listener.host import keys, traces
from airflow_audit_listener.host.database import engine
from airflow_audit_listener.incidents import owe
from airflow_audit_listener.incidents.track import Tracker
from airflow_audit_listener.journal import lease, schema
from airflow_audit_listener.model import ids
from airflow_audit_listener.model.notices import Notice
from airflow_audit_listener.model.snapshots import Action, RunRef

from .test_reconciler import RUN, attempt, look

FIRST = json.loads((Path(__file__).parents[1] / "formats/0001.json").read_text())["journal"]
NAMES = st.text("ab_/", max_size=3)
IDENTITY = st.tuples(NAMES, NAMES, NAMES, NAMES, st.integers(-1, 2), st.integers(0, 2), NAMES)


@given(IDENTITY, IDENTITY)
def test_attempt_ids_are_equal_only_for_the_same_attempt(one, other):
    assert (ids.attempt_id(*one) == ids.attempt_id(*other)) == (one == other)


def test_a_run_of_the_first_release_gets_the_ids_that_it_was_stored_with():
    stored = [event for event in FIRST["audit_event"] if event["dag_id"] == "good"]
    (ref,) = [
        RunRef(r["dag_run_id"], "good", "r1") for r in FIRST["audit_run"] if r["dag_id"] == "good"
    ]
    run = replace(RUN, ref=ref, state="success", started_at=utc(stored[0]["started_at"]))
    tasks = {event["task_id"]: event["airflow_id"] for event in stored if event["task_id"]}
    tries = [attempt(task_id=task, airflow_id=airflow_id) for task, airflow_id in tasks.items()]
    made = look([], 99, tries, run, key=journal.run_key(ref)).events

    def ids_of(event):
        names = ("run_key", "pass_id", "attempt_id", "audit_id")
        return *(event[name] for name in names), event["task_id"] and event["span_id"]

    assert len(made) == 6
    assert {ids_of(asdict(event)) for event in made} == set(map(ids_of, stored))


def test_so_do_its_metric_series(term, collector):
    carrier = Carrier("metrics", term)
    append(rows("good", "r1", "first", at(), 1, queued_sec=1, pool="default_pool"))
    carrier.delivery._build().deliver(append([]))
    with lease.writing(None) as db:
        made = set(db.execute(schema.metric.select()).scalars())
    assert len(made) == 3
    assert made <= {row["series_id"] for row in FIRST["audit_metric"]}


def test_overrides_and_repeats():
    known, ended = [], replace(RUN, state="success", ended_at=at(3), id_may_be_reused=True)
    look(known, 9, [attempt()], ended)
    mark = Action(kind="mark", at=at(10), state="failed", task_id="t0")
    (override,) = look(
        known, 19, [attempt(1, 2, "failed", changed_at=at(11))], ended, actions=[mark]
    ).events
    again = look(known, 99, [attempt(50, 51)], replace(ended, started_at=at(49), ended_at=at(52)))
    assert [known[1].attempt_id, override.audit_id, *(e.attempt_id for e in again.events[:2])] == [
        "39c5b42f9eb4c07f330860f918b43f44",
        "e83c5f27d6f95b300a3e5da7317e15c2",
        "66f121185737b4975281421800639fe5",
        "812d89816a9bdf20ba28dabeca97389b",
    ]
    assert ids.rerun_id(known[1].audit_id, at()) == "b75ec100b368e5c7b862de5ddb7006cb"


def test_derived_traces():
    assert traces.derived("d", "r", at())[:2] == (
        "64a13c2cd4f953869b78c2bc30f5cc45",
        "80cfd680c89dad69",
    )


def test_the_keys_of_notes_that_wait_during_an_upgrade():
    assert keys.of_attempt("id", "t", -1, 1) == (
        "fc949a4dac6b077d1c847c8706688fbb"
        if VERSION >= (3, 4)
        else "7ad4caa97cf2cb5ee71eb1be37d69cb0"
    )
    assert (keys.of_run(1, 0, "failed"), keys.variable_prefix("d", "r")) == (
        "1a82dba9f3481c97fec4a4375b01cb20",
        "audit-handover-87b7f920992b82a5c6e1efa324417663-",
    )
    assert keys.MUTED == "audit_muted_task_ids"


def test_message_ids_threads_and_incidents(journal):
    (failure,) = append(rows("d", "r", "t", at(), 1, error=("Error", "x"))[1:])
    items = owe.RunItems([], at())
    items.fail(failure, "a@example.com", ["t"], None)
    with engine().connect() as db:
        letter = render.letter(
            content.read(db, Notice("run", items.changed, {}, at())), "airflow", None
        )
    assert [letter.headers[name] for name in ("Message-ID", "References")] == [
        "<411e2fb332b42737e55555f22663e550@airflow-audit>",
        "<3518af01832d07a6afe4b377f78e4f50@airflow-audit>",
    ]
    incident = Tracker([], {}).fail(failure, 1)
    assert (incident.id, incident.topic) == (
        "82b2a8cbea50fac6d653d048c6d90344",
        "621c97927788260e8113e8ae1056d8f9",
    )
