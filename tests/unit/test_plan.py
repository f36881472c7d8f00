"""Who is told what and when, on a fake clock, with no database."""

import itertools
import json
from collections import Counter
from copy import deepcopy
from datetime import timedelta

import pytest
from harness.history import run_of
from harness.world import World
from hypothesis import given
from hypothesis import strategies as st

from airflow_audit_listener.incidents import plan
from airflow_audit_listener.model.settings import parse_settings

MINUTE, HOUR, DAY = 60, 3600, 86400
LEAD, ANN, BEN = "lead@example.com", "ann@example.com", "pager_ben"
ROUTES = [{"owner": "ANN", "to": [ANN]}, {"dag": "d[01]", "owner": "ben", "to": [BEN]}]
_numbers = itertools.count(1)


def new_world(**options):
    return World(parse_settings({"email_to": LEAD, "routes": json.dumps(ROUTES), **options}.get))


def run(world, dag_id="d0", then=MINUTE, by_hand=False, **outcomes):
    world.journal(events := run_of(dag_id, next(_numbers), world.now, outcomes, by_hand=by_hand))
    world.wait(then)
    return events


def told(world, recipient=LEAD):
    return [(notice.form, notice.runs) for _, notice in world.inboxes[recipient].notices]


def test_twelve_failures_and_a_recovery_are_two_notices():
    world = new_world()
    for _ in range(12):
        run(world, ann="down")
    run(world, ann=None)
    assert told(world) == told(world, ANN) == [("run", 1), ("recovery", 11)]
    world.wait(DAY)
    assert len(told(world)) == 2


def test_one_reminder_lists_the_repeats_of_each_interval():
    world = new_world()
    for _ in range(9):
        run(world, ann="down", then=HOUR - 1)
    assert told(world) == [("run", 1), ("reminder", 4), ("reminder", 4)]
    (first, _), (second, reminder), _ = world.inboxes[LEAD].notices
    assert ((second - first) // timedelta(minutes=1), len(reminder.items[0].run_ids)) == (240, 4)


@pytest.mark.parametrize(("interval", "pause"), [("14400", DAY), ("0", 2 * MINUTE)])
def test_a_daily_dag_or_an_interval_of_0_has_a_notice_for_each_run(interval, pause):
    world = new_world(repeat_interval=interval)
    for _ in range(4):
        run(world, ann="down", then=pause)
    assert told(world) == [("run", 1)] * 4


def test_a_new_cause_a_new_recipient_and_a_run_by_hand_are_told_at_once():
    world = new_world()
    run(world, ann="down")
    run(world, ann="down", ben="down", then=0)
    assert (len(told(world)), len(told(world, ANN)), len(told(world, BEN))) == (1, 1, 1)
    run(world, ann="down", ben="full", then=0)
    assert (len(told(world)), len(told(world, ANN)), len(told(world, BEN))) == (2, 1, 2)
    run(world, ann="down", by_hand=True, then=0)
    assert (len(told(world)), len(told(world, ANN)), len(told(world, BEN))) == (3, 2, 2)


def test_repeats_and_recoveries_leave_the_storm_limit_to_others():
    world = new_world(email_storm_limit="2", repeat_interval="20")
    for _ in range(12):
        run(world, ann="down", then=5)
    run(world, ann=None, then=20)
    run(world, "other", ann="full", then=0)
    assert [form for form, _ in told(world)].count("run") == 2
    assert told(world)[-1] == ("run", 1)


@pytest.mark.parametrize("pause", [10, MINUTE, HOUR, 3 * HOUR, DAY, 7 * DAY])
@pytest.mark.parametrize("passes", [1, 2, 3])
def test_a_dag_that_alternates_has_one_recovery_until_it_is_steady(pause, passes):
    world = new_world()
    for _ in range(10):
        run(world, ann="down", then=pause)
        for _ in range(passes):
            run(world, ann=None, then=pause)
    forms = Counter(form for form, _ in told(world))
    assert forms["recovery"] <= 1
    assert forms.total() <= 10 + ((1 + passes) * pause >= 4 * HOUR)  # then each run is told
    world.wait(60 * DAY)
    assert not any(thread.is_open for thread in world.inboxes[LEAD].threads.values())
    assert sum(runs for _, runs in told(world)) == 10


def test_a_rare_failure_has_its_recovery_within_a_minute_each_time():
    world = new_world()
    for number in (1, 2, 3):
        run(world, ann="down", then=DAY)
        run(world, ann=None, then=MINUTE)
        assert told(world) == [("run", 1), ("recovery", 0)] * number
        world.wait(5 * DAY)


def test_after_an_outage_one_notice_counts_the_runs_and_knows_that_they_recovered():
    world = new_world()
    world.down = {LEAD}
    for _ in range(5):
        run(world, ann="down")
    run(world, ann=None, then=HOUR)
    world.down = set()
    world.wait(DAY)
    ((_, notice),) = world.inboxes[LEAD].notices
    assert (notice.runs, [bool(one.resolved_at) for one in notice.incidents.values()]) == (
        5,
        [True],
    )


def test_many_recoveries_are_few_notices_within_a_minute():
    world = new_world()
    for outcome, pause in (("down", 0), (None, 0.5)):
        for number in range(200):
            world.journal(run_of(f"many_{number}", next(_numbers), world.now, {"t": outcome}))
            if pause:
                world.wait(pause)
        world.wait(10 * MINUTE if outcome else 50)
    assert not any(thread.is_open for thread in world.inboxes[LEAD].threads.values())
    assert told(world)[5] == ("roll_up", 195)
    assert len(told(world)) <= 6 + 5 + 5


OUTCOME = st.sampled_from([None, None, "down", "full"])
STEPS = st.lists(
    st.tuples(
        st.sampled_from(["d0", "d1", "d2"]),
        st.fixed_dictionaries({"ann": OUTCOME, "ben": OUTCOME}),
        st.sampled_from([0, 5, MINUTE, 10 * MINUTE, 5 * HOUR]),
        st.sampled_from([None] * 6 + ["by hand", "new leader", LEAD, ANN, BEN]),
    ),
    max_size=40,
)


@given(STEPS, st.sampled_from(["0", "600", "14400"]), st.integers(0, 3))
def test_nobody_reads_anothers_failure_and_nothing_is_lost_or_floods(steps, interval, limit):
    world = new_world(repeat_interval=interval, email_storm_limit=str(limit))
    theirs = {LEAD: {}, ANN: {}, BEN: {}}  # each failure, by `seq`
    for dag_id, outcomes, pause, twist in steps:
        if twist == "new leader":
            world.began_at = world.now
        world.down ^= {twist} & theirs.keys()
        for event in run(world, dag_id, pause, twist == "by hand", **outcomes):
            if event.is_bad_news:
                owner = ANN if event.task_id == "ann" else BEN if dag_id != "d2" else LEAD
                theirs[LEAD][event.seq] = theirs[owner][event.seq] = event
    world.down = set()
    world.wait(30 * DAY)

    for recipient, failures in theirs.items():
        inbox = world.inboxes[recipient]
        items = [item for _, notice in inbox.notices for item in notice.items]
        run_ids = {event.run_id for event in failures.values()}
        tasks = {(event.dag_id, event.cause, event.task_id) for event in failures.values()}
        assert {seq for item in items for seq in item.seqs} <= failures.keys()
        for item in items:
            for cause, share in item.causes.items():
                assert {(item.dag_id, cause, task) for task in share["tasks"]} <= tasks
        assert sorted(run_id for item in items for run_id in item.run_ids) == sorted(run_ids)
        assert sum(item.runs for item in items) == len(run_ids)
        assert not any(inbox.unsent.values())

        believed = {}
        for _, notice in inbox.notices:
            recovered = (one.topics[0] for one in notice.items if one.form == "recovery")
            assert all(believed[topic] for topic in recovered)
            believed |= {
                t: not one.is_over(notice.decided_at) for t, one in notice.incidents.items()
            }
        for topic, is_believed_open in believed.items():
            incident = world.tracker.latest[topic]
            if incident.resolved_at:
                assert not is_believed_open
            elif recipient == LEAD:  # others may not hear of the task that keeps it open
                assert is_believed_open

        assert sum(notice.form != "recovery" for _, notice in inbox.notices) <= len(run_ids)
        for time, _ in inbox.notices if limit else ():
            window = (one for at, one in inbox.notices if time - plan.STORM_WINDOW < at <= time)
            forms = Counter(notice.form for notice in window)
            assert (forms["run"] <= limit, forms["roll_up"] <= 1) == (True, True)
            assert forms["reminder"] <= limit


@given(STEPS)
def test_deciding_changes_nothing_that_it_is_given(steps):
    decide = plan.decide

    def checked(ledger, moment):
        before = deepcopy(ledger)
        decision = decide(ledger, moment)
        assert (ledger, decide(ledger, moment)) == (before, decision)
        return decision

    world = new_world(email_storm_limit="1")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "decide", checked)
        for dag_id, outcomes, pause, _ in steps[:8]:
            run(world, dag_id, min(pause, 5), **outcomes)
