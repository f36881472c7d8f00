"""The volume rule, on loads in the journal."""

import random
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from harness.history import T0, append, append_loads, at, loads
from sqlalchemy import func, select

from airflow_audit_listener.journal import retention, schema
from airflow_audit_listener.model.events import now
from airflow_audit_listener.reports.query import Scope, run_report

HOUR, DAY = 3600, 86400  # T0 is a Sunday, a week before America's clocks change


@pytest.fixture
def flagged(journal):
    def flagged(sizes, step=DAY, **fields):
        """The places of those that are anomalous."""
        sizes = sizes if isinstance(sizes, dict) else {n * step: s for n, s in enumerate(sizes)}
        append_loads("t", sizes, **fields)
        places = {at(seconds): place for place, seconds in enumerate(sizes)}
        return sorted(places[row["logical_date"]] for row in report() if row["anomalous"])

    def report(**scope):
        with journal.connect() as db:
            return list(run_report(db, "volumes", Scope(since=at(day=-9999), **scope))[1])

    flagged.report = report
    return flagged


def weeks(count, weekend=1.0, seed=0):
    chance = random.Random(seed)
    return [
        round(chance.gauss(40_000, 1500) * (weekend if day % 7 in (0, 6) else 1))
        for day in range(7 * count)
    ]


@pytest.mark.parametrize("weekend", [1, 0.1, 0])
def test_empty_halved_and_doubled_loads_stand_out_and_quiet_weekends_do_not(flagged, weekend):
    sizes = weeks(12, weekend)
    for day, factor in ((30, 0), (45, 0.5), (60, 2), (71, 0)):
        sizes[day] = round(sizes[day] * factor)
    assert flagged(sizes) == [30, 45, 60, 71]


@pytest.mark.parametrize("daily", [1.01, 1.05, 0.98])
def test_steady_growth(flagged, daily):
    assert flagged([round(size * daily**day) for day, size in enumerate(weeks(20, 0.2))]) == []


@pytest.mark.parametrize("factor", [0.1, 0.5, 1.6, 2, 30])
@pytest.mark.parametrize("start", [57, 61])
def test_a_lasting_change_of_level_stands_out_twice_at_most(flagged, factor, start):
    sizes = [round(s * (factor if day >= start else 1)) for day, s in enumerate(weeks(20, 0))]
    found = flagged(sizes)
    assert found
    assert set(found) <= set([day for day in range(start, 99) if sizes[day]][:2])


@pytest.mark.parametrize("share", [0.3, 0.5, 0.8])
@pytest.mark.parametrize("step", [DAY, HOUR])
def test_a_task_that_is_often_empty(flagged, share, step):
    chance = random.Random(1)
    found = flagged([size * (chance.random() > share) for size in weeks(100)], step)
    assert len(found) <= (share == 0.3)  # by chance, it can go weeks with few empty loads


def test_small_counts_and_erratic_tasks(flagged):
    chance = random.Random(2)
    append_loads("erratic", {d * DAY: round(chance.lognormvariate(9, 1)) + 1 for d in range(400)})
    counts = [sum(chance.random() < 0.004 for _ in range(1000)) for _ in range(400)]
    assert len(flagged(counts)) <= 2


def test_a_source_that_stays_empty_stands_out_for_three_weeks(flagged):
    assert flagged(weeks(8) + [0] * 30) == list(range(56, 77))


def test_weekends_that_fall_quiet_stand_out_once(flagged):
    assert flagged([*weeks(8)[:-1], 0, *weeks(8, 0)]) == [55, 56]


def test_a_task_that_always_writes_one_row(flagged):
    assert flagged([1] * 30 + [0]) == [30]


def test_a_new_task_is_judged_only_by_what_it_has_shown(flagged):
    assert flagged([500, 0, 90_000, 3, 0, 500, 1, 0, 70_000, 0]) == []


@pytest.mark.parametrize(("run_type", "found"), [("manual", [7]), ("scheduled", [])])
def test_the_first_empty_load_within_an_hour_counts_only_by_hand(flagged, run_type, found):
    assert flagged([500] * 7 + [0], step=300, run_type=run_type) == found


def test_a_load_after_a_pause_or_on_a_new_schedule(flagged):
    sizes = {day * DAY: size for day, size in enumerate(weeks(8)) if not 40 < day < 45}
    sizes[45 * DAY] *= 5
    hourly = {56 * DAY + hour * HOUR: 1700 for hour in range(24 * 30)}
    for some, length in ((sizes, DAY), (hourly, HOUR)):
        append_loads("t", some, data_interval_start=at(), data_interval_end=at(length))
    assert [row for row in flagged.report() if row["anomalous"]] == []


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/London", "Australia/Sydney"])
@pytest.mark.parametrize("first", ["2026-02-02", "2026-08-31"])
def test_daylight_saving(flagged, zone, first):
    """Office hours seen by an hourly DAG in UTC, and a daily DAG at local midnight."""
    start = datetime.fromisoformat(first).replace(tzinfo=ZoneInfo(zone))
    midnights = [start + timedelta(days=day) for day in range(77)]
    daily = {(t - T0).total_seconds(): 900 if t.weekday() < 5 else 0 for t in midnights}
    daily[max(daily) - 2 * DAY] = 450
    append_loads("daily", daily)
    assert [row["rows_written"] for row in flagged.report() if row["anomalous"]] == [450]

    begin, hourly = (start - T0).total_seconds(), {}
    for seconds in (begin + hour * HOUR for hour in range(77 * 24)):
        local = at(seconds).astimezone(start.tzinfo)
        hourly[seconds] = {8: 2000, 17: 3000}.get(local.hour, 9000 * (8 < local.hour < 17))
    append_loads("hourly", hourly)
    assert [row for row in flagged.report(task="hourly") if row["anomalous"]] == []


def test_a_backfill_takes_its_place_by_date_and_a_rerun_replaces_its_first_try(flagged):
    sizes = {day * DAY: size for day, size in enumerate(weeks(6))} | {41 * DAY: 0}
    assert flagged(dict(reversed(sizes.items())), run_type="backfill") == [0]
    append(list(loads("t", {50 * DAY: 40_000}, "again", logical_date=at(day=41))))
    again, first = flagged.report()[:2]
    assert (again["anomalous"], first["anomalous"]) == (False, True)
    assert 20_000 < again["expected_low"] < 30_000 < 55_000 < again["expected_high"] < 65_000


@pytest.mark.parametrize("step", [7 * DAY, DAY, HOUR, 600])
def test_one_load_alone_gets_the_range_that_it_has_among_all(flagged, journal, step):
    """So the incident, which reads little and after pruning, agrees with the view."""
    chance = random.Random(step)
    count = max(200, 22 * DAY // step)
    factors = chance.choices([1, 0, 0.4, 3], [20, 1, 1, 1], k=count)
    first = int((now() - T0).total_seconds()) - count * step
    flagged({first + n * step: round(chance.gauss(1000, 80) * f) for n, f in enumerate(factors)})
    whole = {row["attempt_id"]: row for row in flagged.report()}
    retention.prune_loads(at(day=9999), None)
    with journal.connect() as db:
        last = select(schema.load.c.id).order_by(schema.load.c.id.desc()).limit(6)
        ids, kept = (
            db.execute(last).scalars().all(),
            db.scalar(select(func.count(schema.load.c.id))),
        )
    assert (kept < count) == (step >= DAY)
    for one in ids:
        (row,) = flagged.report(loads=[one])
        assert row == whole[row["attempt_id"]]


@pytest.mark.parametrize("step", [DAY, HOUR])
def test_the_strict_pass_misses_no_load_with_rows(flagged, step):
    chance = random.Random(step)
    factors = chance.choices([1, 0, 0.6, 1.7], [20, 1, 1, 1], k=900)
    found = flagged([round(chance.gauss(1000, 50) * factor) for factor in factors], step)
    with_rows = [place for place in found if factors[place]]
    assert len(with_rows) > 3
    for place in with_rows:
        assert flagged.report(loads=[place + 1], is_strict=True)[0]["anomalous"]
