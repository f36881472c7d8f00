"""Invariants of reconciliation, whenever the courier happens to look."""

from collections import Counter
from dataclasses import replace

from harness.history import at
from hypothesis import given
from hypothesis import strategies as st

from airflow_audit_listener.facts import Action, Attempt, Run, RunRef, RunView, Shape, Trace
from airflow_audit_listener.notes import Note
from airflow_audit_listener.reconciler.compare import compare
from airflow_audit_listener.reconciler.ledger import Terms
from airflow_audit_listener.settings import Settings

RUN = Run(
    ref=RunRef(1, "d", "r"),
    state="running",
    started_at=at(),
    changed_at=at(),
    trace=Trace("1" * 32, "2" * 16),
)
CHAIN = Shape(upstream={"t1": ["t0"], "t2": ["t1"], "t3": ["t1", "t2"]})


def look(known, now, attempts, run=RUN, notes=None, actions=(), **terms):
    view = RunView(
        run=run,
        attempts=sorted(attempts, key=lambda attempt: attempt.try_number),
        notes=notes or {},
        actions=lambda: actions,
        shape=lambda _: CHAIN,
        first_pokes=dict,
    )
    outcome = compare("key", view, known, Terms(Settings(), at(now), at(), **terms))
    known += outcome.events
    return outcome


def attempt(start=1, end=2, outcome="success", **fields):
    fields = {"task_id": "t0", "try_number": 1, "note_key": "k", "had_process": True} | fields
    times = {"started_at": at(start), "ended_at": end and at(end), "changed_at": at(end or start)}
    return Attempt(outcome=outcome, **times | fields)


def told(events):
    return [(event.phase, event.status) for event in events if event.task_id]


TRIES = st.lists(
    st.tuples(st.booleans(), st.sampled_from(["success", "failed", "skipped"])),
    min_size=1,
    max_size=3,
)


@given(st.lists(TRIES, min_size=1, max_size=4), st.sets(st.integers(0, 130)))
def test_the_rows_do_not_depend_on_when_the_courier_looks(tasks, moments):
    plans = [
        (
            f"t{task}",
            number,
            ran,
            outcome if number == len(tries) else "failed",
            number < len(tries),
        )
        for task, tries in enumerate(tasks)
        for number, (ran, outcome) in enumerate(tries, 1)
    ]

    def airflow_at(now):
        for slot, (task_id, number, ran, outcome, retrying) in enumerate(plans):
            start, end = 10 * slot + 1, 10 * slot + 6
            place = {
                "task_id": task_id,
                "try_number": number,
                "airflow_id": str(slot),
                "had_process": ran,
            }
            if now >= end:
                yield attempt(start, end, outcome, retrying=retrying, current=not retrying, **place)
            elif now >= start:
                yield attempt(start, None, None, active=ran, **place)

    ended = replace(RUN, state="success", ended_at=at(131))
    often, once = [], []
    for now in sorted(moments):
        look(often, now, airflow_at(now))
    assert not look(often, 200, airflow_at(200), ended).is_open
    look(once, 200, airflow_at(200), ended)

    assert sorted(often, key=lambda e: e.audit_id) == sorted(once, key=lambda e: e.audit_id)
    assert look(often, 300, airflow_at(300), ended).events == []
    phases = Counter((event.task_id, event.try_number, event.phase) for event in often)
    for task_id, number, ran, *_ in plans:
        assert [phases[task_id, number, phase] for phase in ("START", "END", "OVERRIDE")] == [
            ran,
            1,
            0,
        ]
    spans = {event.span_id for event in often}
    assert all(
        e.context["parent"] in spans for e in often if e.task_id and e.ended_at and e.span_id
    )


def test_an_end_waits_for_its_hand_over_but_not_for_ever():
    done, known = attempt(handover_due=at(27)), []
    assert look(known, 3, [done]).waiting
    assert told(known) == [("START", "RUNNING")]
    arrived = look(list(known), 4, [done], notes={"k": [Note("end", cpu_sec=0.5)]}).events
    assert [(event.source, event.cpu_sec) for event in arrived] == [("listener", 0.5)]
    assert [(event.source, event.cpu_sec) for event in look(known, 28, [done]).events] == [
        ("reconciler", None)
    ]


def test_the_real_exception_beats_the_schedulers_report_in_either_order():
    notes = [Note("hint", error_message="state mismatch"), Note("end", "KeyError", "'x'")]
    for order in (notes, notes[::-1]):
        end = look([], 3, [attempt(outcome="failed")], notes={"k": order}).events[-1]
        assert end.error_type == "KeyError"


def test_a_start_date_left_over_from_the_previous_try_is_no_start():
    first = attempt(outcome="failed", retrying=True, current=False)
    second = attempt(outcome="failed", try_number=2, queued_at=at(5), changed_at=at(9))
    events = look([], 20, [first, second]).events
    assert told(events) == [("START", "RUNNING"), ("END", "FAILED"), ("END", "FAILED")]
    assert (events[-1].started_at, events[-1].ended_at, events[-1].error_type) == (
        None,
        at(9),
        "NeverStarted",
    )


def test_attempts_keep_their_rows_when_an_upgrade_gives_them_ids():
    known = []
    look(known, 1, [attempt(end=None, outcome=None, active=True)])
    look(known, 9, [attempt(airflow_id="new")])
    assert told(known) == [("START", "RUNNING"), ("END", "SUCCESS")]
    assert known[-1].attempt_id == known[-2].attempt_id


def test_a_final_failure_that_was_cleared_before_we_looked_is_still_final():
    archived = attempt(outcome="failed", retrying=True, current=False)
    cleared = [Action(kind="clear", at=at(50), actor="bob")]
    assert look([], 60, [archived], actions=cleared).events[-1].is_final_failure


def test_a_mark_on_a_pruned_attempt_is_only_an_override():
    marked = attempt(outcome="failed", changed_at=at(91))
    mark = Action(kind="mark", at=at(90), actor="bob", state="failed", task_ids=frozenset(["t0"]))
    run = replace(RUN, state="success", ended_at=at(3))
    events = look([], 99, [marked], run, actions=[mark], pruned_until=at(3)).events
    assert [(event.phase, event.actor) for event in events] == [("OVERRIDE", "bob")]


def test_a_deadlocked_run_names_the_tasks_that_did_not_finish():
    stuck = attempt(end=None, outcome=None, task_id="t1", try_number=0, had_process=False)
    run = replace(RUN, state="failed", ended_at=at(30), note_key="run")
    hint = {"run": [Note("hint", error_message="all_tasks_deadlocked")]}
    end = look([], 31, [attempt(), stuck], run, notes=hint).events[-1]
    assert (end.error_type, list(end.context["unfinished"])) == ("Deadlock", ["t1"])
