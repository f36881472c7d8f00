"""Invariants of reconciliation, whenever the courier happens to look."""

from collections import Counter
from dataclasses import replace

from harness.history import at
from hypothesis import given
from hypothesis import strategies as st

from airflow_audit_listener.model.notes import Note
from airflow_audit_listener.model.settings import Settings
from airflow_audit_listener.model.snapshots import (
    Action,
    Actions,
    Attempt,
    DagVersion,
    Run,
    RunRef,
    RunView,
    Trace,
)
from airflow_audit_listener.reconciler import blame
from airflow_audit_listener.reconciler.ancestry import Ancestors
from airflow_audit_listener.reconciler.compare import compare
from airflow_audit_listener.reconciler.draft import Look

RUN = Run(
    ref=RunRef(1, "d", "r"),
    state="running",
    started_at=at(),
    changed_at=at(),
    trace=Trace("1" * 32, "2" * 16),
)
CHAIN = DagVersion(upstream={"t1": ["t0"], "t2": ["t1"], "t3": ["t1", "t2"]})


def look(known, now, attempts, run=RUN, notes=None, actions=(), settings=None, **terms):
    """Logs say nothing, unless there are notes."""
    attempts, indexed = list(attempts), Actions(actions)
    view = RunView(
        run=run,
        attempts=sorted(attempts, key=lambda attempt: attempt.try_number),
        notes={"k": [Note("log")]} if notes is None else notes,
        actions=lambda: indexed,
        dag=lambda _: CHAIN,
        first_pokes=dict,
    )
    outcome = compare(
        terms.pop("key", "key"),
        view,
        known,
        Look(settings or Settings(), at(now), at(), **terms),
        Ancestors(),
    )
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
    mark = Action(kind="mark", at=at(90), actor="bob", state="failed", task_id="t0")
    run = replace(RUN, state="success", ended_at=at(3))
    events = look([], 99, [marked], run, actions=[mark], pruned_until=at(3)).events
    assert [(event.phase, event.actor) for event in events] == [("OVERRIDE", "bob")]


def test_a_deadlocked_run_names_the_tasks_that_did_not_finish():
    stuck = attempt(end=None, outcome=None, task_id="t1", try_number=0, had_process=False)
    run = replace(RUN, state="failed", ended_at=at(30), note_keys={"failed": "run"})
    hint = {"run": [Note("hint", error_message="all_tasks_deadlocked")]}
    end = look([], 31, [attempt(), stuck], run, notes=hint).events[-1]
    assert (end.error_type, list(end.context["unfinished"])) == ("Deadlock", ["t1"])


def test_a_failure_that_told_nothing_waits_for_its_log_and_a_timeout_does_not():
    failed = attempt(outcome="failed")
    kill = Action(kind="kill", at=at(2), task_id="t0", error_type="HeartbeatTimeout")
    assert look([], 20, [failed], notes={}).unexplained == [failed]
    assert look([], 20, [failed], notes={}, actions=[kill]).events[-1].error_type == kill.error_type
    echo = replace(kill, error_type="StateMismatch", may_be_echo=True)
    for actions in ([], [echo]):
        assert look([], 20, [failed], notes={}, actions=actions).waiting
        end = look([], 20, [failed], notes={"k": [Note("log", "Killed")]}, actions=actions).events[
            -1
        ]
        assert (end.error_type, end.source) == ("Killed", "reconciler")
    assert "kill" not in look([], 20, [failed]).events[-1].error_message


def test_a_run_keeps_its_deployment_if_that_is_changed_on_the_way():
    known = []
    look(known, 1, [attempt(end=None, outcome=None, active=True)])
    ended = replace(RUN, state="success", ended_at=at(9), trace=Trace("3" * 32, "4" * 16))
    later = [attempt(), attempt(3, 4, task_id="t1")]
    look(known, 20, later, ended, settings=Settings(deployment="renamed"))
    assert [event.status for event in known if event.is_run] == ["RUNNING", "SUCCESS"]
    assert {(event.deployment, event.trace_id) for event in known} == {("airflow", "1" * 32)}


def test_marks_that_the_first_release_backdated_are_not_added_again():
    known = []
    look(known, 20, [], run := replace(RUN, state="failed", ended_at=at(9), changed_at=at(9)))
    known += [replace(known[-1], phase="OVERRIDE", status=s) for s in ("SUCCESS", "FAILED")]
    states = ("success", "failed", "success")
    marks = [Action(kind="mark", at=at(30 + n), state=state) for n, state in enumerate(states)]
    added = look(known, 40, [], replace(run, state="success", changed_at=at(33)), actions=marks)
    assert [(event.status, event.event_time) for event in added.events] == [("SUCCESS", at(32))]


def test_a_mark_that_was_logged_but_did_not_take_effect_is_no_override():
    known = []
    look(known, 5, [attempt()])
    mark = Action(kind="mark", at=at(6), state="failed", task_id="t0")
    assert look(known, 9, [attempt(changed_at=at(7))], actions=[mark]).events == []


def test_a_try_that_airflow_forgot_does_not_make_its_run_look_new():
    known, run = [], replace(RUN, id_may_be_reused=True)
    look(known, 9, [attempt(outcome="failed", retrying=True)], run)
    forgotten = attempt(20, None, "failed", retrying=True, current=False, started_at=None)
    look(known, 30, [forgotten, attempt(20, 21, try_number=2)], run)
    assert [event.status for event in known if event.is_run] == ["RUNNING"]


class Model:
    """A run with one task, as Airflow keeps it while people mark, clear and delete."""

    def __init__(self, reuses_ids):
        self.reuses_ids, self.time, self.number = reuses_ids, 0, 0
        self.actions, self.expected, self.known = [], [], {}
        self.create()

    def create(self):
        self.number += not self.reuses_ids
        self.tries, self.notes = [], {}
        self.run = replace(RUN, ref=RunRef(self.number, "d", "r"), id_may_be_reused=self.reuses_ids)
        self.fail(clear_number=0)

    def fail(self, clear_number):
        start, key = self.time + 1, f"{self.time}"
        self.tries = [
            replace(one, current=False, retrying=one.outcome == "failed") for one in self.tries
        ]
        self.tries.append(attempt(start, start + 1, "failed", try_number=len(self.tries) + 1))
        self.tries[-1].note_key = key
        times = {"started_at": at(start), "ended_at": at(start + 2), "changed_at": at(start + 2)}
        keys = {state: f"{key} {state}" for state in ("success", "failed")}
        self.run = replace(self.run, state="failed", clear_number=clear_number, **times)
        self.run = replace(self.run, queued_at=at(start), note_keys=keys)
        self.notes[key] = [Note("end", "ValueError", state="failed")]
        self.notes[keys["failed"]] = [Note("hint", error_message="task_failure")]
        self.expected += [
            ("t0", "END", "FAILED", at(start + 1)),
            (None, "END", "FAILED", at(start + 2)),
        ]

    def step(self, what, state):
        self.time += 100
        if what in ("clear", "delete"):
            self.look()  # Airflow forgets how a run had ended, so the courier must have seen it
            self.time += 100
        if what == "delete":
            self.create()
        elif what == "clear":
            self.actions.append(Action(kind="clear", at=at(self.time)))
            self.fail(self.run.clear_number + 1)
        elif what == "look":
            self.look()
        else:
            task_id = "t0" if what == "mark task" else None
            self.actions.append(Action(kind="mark", at=at(self.time), state=state, task_id=task_id))
            changed_at = at(self.time + 0.1)
            if state != (self.tries[-1].outcome if task_id else self.run.state):
                self.expected.append((task_id, "OVERRIDE", state.upper(), at(self.time)))
                if task_id:
                    self.tries[-1] = replace(self.tries[-1], outcome=state, changed_at=changed_at)
                else:
                    self.run = replace(self.run, state=state, changed_at=changed_at)

    def look(self):
        known = self.known.setdefault(self.number, [])
        view = (self.tries, self.run, self.notes, self.actions)
        return look(known, self.time + 50, *view, key=str(self.number))


STEPS = st.tuples(
    st.sampled_from(["mark run", "mark task", "mark run", "mark task", "clear", "delete", "look"]),
    st.sampled_from(["success", "failed"]),
)


@given(st.lists(STEPS, max_size=14), st.booleans())
def test_each_mark_is_one_override_at_its_own_time_whatever_else_is_done(steps, reuses_ids):
    airflow = Model(reuses_ids)
    for step in steps:
        airflow.step(*step)
    assert not airflow.look().is_open
    assert airflow.look().events == []
    events = [event for known in airflow.known.values() for event in known]
    assert len({event.audit_id for event in events}) == len(events)
    assert Counter(airflow.expected) == Counter(
        (e.task_id, e.phase, e.status, e.event_time) for e in events if e.phase != "START"
    )
    phases = Counter((event.attempt_id, event.phase) for event in events)
    assert {phases[e.attempt_id, phase] for e in events for phase in ("START", "END")} == {1}


def test_each_timeout_is_compared_only_with_its_own_attempt(monkeypatch):
    compared, led_to = [], blame.led_to
    monkeypatch.setattr(blame, "led_to", lambda *args: compared.append(1) or led_to(*args))
    kill = Action(kind="kill", at=at(2), task_id="t0", error_type="HeartbeatTimeout")
    failed = [attempt(outcome="failed", map_index=index) for index in range(500)]
    kills = [replace(kill, map_index=index) for index in range(500)]
    events = look([], 20, failed, notes={}, actions=kills).events
    assert Counter(event.error_type for event in events)["HeartbeatTimeout"] == 500
    assert 500 <= len(compared) <= 5 * 500
