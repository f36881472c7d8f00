"""What the watched kinds raise and keep quiet about, over hours and weeks of a fake clock."""

import json
import uuid
from itertools import pairwise

import pytest
from harness.history import append, at, rows
from harness.lookout import TEAM, Lookout, cron
from hypothesis import given
from hypothesis import strategies as st

from airflow_audit_listener.model.settings import parse_settings
from airflow_audit_listener.watch.window import uncovered

pytestmark = pytest.mark.one_version
HOUR, DAY, WEEK = 3600, 86400, 7 * 86400
ERROR = """Traceback (most recent call last):
  File "/dags/d.py", line 7, in <module>
    connect("written-in-the-source")
ValueError: {}
"""


@pytest.fixture
def site(airflow, mailbox, webhooks, monkeypatch):
    lookout = Lookout(monkeypatch, airflow)
    lookout.add_dag()
    lookout.start().wait(60)
    return lookout


@pytest.fixture
def told(mailbox):
    def told(to=TEAM):
        subjects = (mail.subject for mail in mailbox.mails if to in mail.to)
        return [subject.replace("[Airflow] ", "") for subject in subjects]

    return told


def breaks(site, message="bad", dag_id="d"):
    file = {"bundle_name": "b", "filename": f"{dag_id}.py"}
    site.airflow.insert("import_error", **file, stacktrace=ERROR.format(message))
    site.set(dag_id, has_import_errors=True, is_stale=True)
    return site.wait(0, looks=1)


def mends(site):
    site.airflow.change("import_error", {})
    site.set(has_import_errors=False, is_stale=False)
    return site


@pytest.mark.parametrize(
    ("typed", "kinds"),
    [
        (" NONE ", ""),
        ("'Volume; missed'", "missed volume"),
        ('["window"]', "window"),
        ("none,volume", None),
    ],
)
def test_the_setting(typed, kinds):
    settings = parse_settings({"watch": typed}.get)
    if kinds is None:
        assert "all, none, or some of broken" in settings.problems["watch"]
    else:
        assert (settings.watch, settings.problems) == (tuple(kinds.split()), {})


def test_a_broken_file_is_told_reminded_of_and_recovers(site, told):
    breaks(site).wait(590)
    assert told() == []
    site.wait(20).restart().wait(4 * HOUR)
    mends(site).wait(30).wait(30)
    first, reminder, reply = told()
    assert first.startswith(
        "d: broken file - ValueError: bad (d.py, line 7). d.py has not imported"
    )
    assert reminder.startswith("d reminder: broken file")
    assert reply == f"Re: {first}"


def test_secrets_stay_out_of_an_import_error(site, mailbox, monkeypatch):
    monkeypatch.setenv("VENDOR_TOKEN", "secret-1")
    monkeypatch.setenv("AIRFLOW_CONN_X", "postgres://me:secret%2D2@127.0.0.1/db")
    site.airflow.insert(
        "connection", password="secret-3", extra=json.dumps({"api_key": "secret-4"})
    )
    site.airflow.insert("variable", key="options", val=json.dumps([{"password": "secret-5"}]))
    numbered = " ".join(f"secret-{n}" for n in range(1, 6))
    breaks(site, f"<b>{numbered} password=secret-6 a://b:secret-7@c").wait(700)
    (mail,) = mailbox.mails
    assert "&lt;b&gt;*** *** *** *** *** password=*** a://b:***@c" in mail.html
    assert "written-in-the-source" not in mail.html


def test_a_short_break_a_paused_dag_and_one_that_was_broken_before_are_quiet(site):
    site.hours(1, 2)
    mends(breaks(site).wait(60)).hours(4, 5)
    site.add_dag("paused", is_paused=True)
    site.add_dag("never_seen")
    breaks(breaks(site, dag_id="never_seen"), dag_id="paused").wait(1200)
    assert site.states() == []


def test_a_broken_file_that_is_deleted(site, told):
    breaks(site).wait(700).airflow.change("import_error", {})
    assert site.wait(60).states() == [("broken", "Removed from Airflow")]


@pytest.mark.parametrize("airflows_date", [at(2 * HOUR), None, "moves"])
def test_a_first_run_that_hangs_is_noticed_through_the_run_that_it_blocks(
    site, told, airflows_date
):
    site.now = at(HOUR)
    finish = site.begin(0, HOUR)
    for _ in range(7):
        assert told() == []
        site.set(next_dagrun_create_after=site.now if airflows_date == "moves" else airflows_date)
        site.wait(601)
    assert told()[0].startswith("d: missed run - The run due on 2026-03-01 02:00 UTC has not")
    assert "max_active_runs is 1, and n1 has been" in told()[0]
    finish().begin(HOUR, 2 * HOUR)
    assert site.wait(30).states() == [("missed", "Recovered")]


def test_pausing_ends_it_and_unpausing_raises_nothing(site):
    site.hours(1, 2).wait(2 * HOUR).set(is_paused=True)
    site.wait(DAY).set(is_paused=False)
    site.wait(20).begin(27 * HOUR, 28 * HOUR)().hours(29, 30)
    assert site.states() == [("missed", "Paused")]


def test_a_slow_catch_up_and_a_backfill_raise_nothing(site):
    site.hours(1, 4).set(is_paused=True)
    site.wait(2 * DAY).set(is_paused=False)
    site.wait(10).begin(-DAY, HOUR - DAY, run_type="backfill")
    for hour in range(5, 15):
        finish = site.begin((hour - 1) * HOUR, hour * HOUR)
        site.wait(1500, looks=3)
        finish()
    assert site.states() == []


def test_a_changed_schedule_raises_nothing(site):
    site.hours(1, 2).deploy(timetable=cron("0 6 * * *"))
    site.set(next_dagrun_create_after=at(DAY + 6 * HOUR))
    site.wait(DAY).now = at(DAY + 6 * HOUR)
    site.begin(6 * HOUR, DAY + 6 * HOUR)().wait(HOUR)
    assert site.states() == []


def test_weekends_that_a_timetable_leaves_out_and_daylight_saving(site):
    kind = {"kind": "trigger.CronTriggerTimetable", "interval": HOUR, "run_immediately": False}
    site.deploy(timetable=cron("0 9 * * 1-5", "America/New_York", **kind))
    dues = [day * DAY + (14 if day < 7 else 13) * HOUR for day in (4, 5, 8, 9, 11, 12)]
    for due, next_due in pairwise(dues):
        assert site.wait((at(due) - site.now).total_seconds()).states() == []
        site.begin(due - HOUR, due, next_due=next_due)()
    assert "2026-03-11 12:00 to 2026-03-12 12:00" in site.wait(30).stored()[0].example


def test_installing_raises_nothing_about_the_past(site):
    site.start(watch="none").hours(1, 4).hours(7, 7).now = at(8 * HOUR)
    site.begin(7 * HOUR, 8 * HOUR)
    assert site.wait(DAY).start().wait(1800, looks=4).states() == []


def test_an_outage_is_one_notice_however_its_dags_fall_due(site, told):
    names = [f"d{minute}" for minute in range(0, 60, 5)]
    site.set(is_paused=True)
    for minute, name in zip(range(0, 60, 5), names, strict=True):
        site.add_dag(name, cron(f"{minute} * * * *"))
        site.wait(1).begin(60 * minute - HOUR, 60 * minute, name)()
    site.has_scheduler = False
    site.wait(3 * HOUR, looks=36)
    assert site.states() == [("missed", "open")] * 12
    assert len(told()) == 1
    site.restart_scheduler()
    for minute, name in zip(range(0, 60, 5), names, strict=True):
        site.wait(20).begin(60 * minute + HOUR, 60 * minute + 2 * HOUR, name, next_due=DAY)()
    site.wait(900, looks=4)
    assert site.states() == [("missed", "Recovered")] * 12 + [("window", "open")] * 12
    assert told() == [told()[0], f"Re: {told()[0]}"]


def test_the_gaps_of_an_outage_that_nobody_saw_are_one_notice(site, told):
    for name in "abc":
        site.add_dag(name)
    site.wait(30)
    for name in "abc":
        site.hours(1, 1, name)
    site.now = at(5 * HOUR)
    site.restart_scheduler()
    for name in "abc":
        site.wait(40).hours(5, 5, name)
    site.wait(600)
    assert [subject.partition(" - ")[0] for subject in told()] == ["3 DAGs: skipped window"]


def test_runs_that_an_outage_held_up_are_not_overdue_and_what_they_block_is_one_notice(site, told):
    site.add_dag("e")
    for name in "de":
        site.hours(1, 4, name, takes=600)
    site.now = at(5 * HOUR)
    for name in "de":
        site.begin(4 * HOUR, 5 * HOUR, name)
    site.now = at(8 * HOUR)
    site.restart_scheduler()
    site.wait(900, looks=6)
    assert [subject.partition(" - ")[0] for subject in told()] == ["2 DAGs: missed run"]


def test_a_gap_closes_bit_by_bit_and_a_failed_run_is_none(site, told):
    site.hours(1, 1).begin(HOUR, 2 * HOUR)("FAILED").hours(3, 3).hours(6, 6)
    (subject,) = told()
    assert "No run covers 2026-03-01 03:00 to 2026-03-01 05:00 UTC (2h 00m)" in subject
    site.begin(3 * HOUR, 4 * HOUR, run_type="backfill")().wait(30)
    site.begin(4 * HOUR, 5 * HOUR, run_type="backfill")("FAILED").wait(30)
    assert ("window", "open") in site.states()
    site.begin(4 * HOUR, 5 * HOUR, run_type="manual")().wait(30)
    assert ("window", "Recovered") in site.states()


spans = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)).map(sorted), max_size=5)


@given(spans, spans)
def test_what_is_left_uncovered(gaps, covers):
    def points(some):
        return {point for first, last in some for point in range(first, last)}

    assert points(uncovered(gaps, covers)) == points(gaps) - points(covers)


def test_an_overdue_attempt_is_one_incident_and_not_its_run_too(site, told):
    site.hours(1, 4, takes=400).now = at(5 * HOUR)
    append(rows("d", "marked", "t", at(), 9000, details={"marked": True}))  # is no duration
    finish = site.begin(4 * HOUR, 5 * HOUR)
    assert site.wait(1190).states() == []
    site.wait(20).restart().wait(600)
    assert told() == [
        "d: overdue - t has been running for 20m 00s; the last 4 took 6m 40s to 6m 40s"
    ]
    assert finish().wait(30).states() == [("overdue", "Ended")]


def test_a_queued_run_and_a_queued_attempt(site):
    site.set(max_active_runs=9)
    for number in range(3):
        site.begin(number, number, run_type="manual")()
    site.begin(5, 5, run_type="manual", state="queued")
    assert site.wait(700).stored()[0].example.startswith("The run has been queued for 11m 40s")
    append([e for n in range(3) for e in rows("d", f"old{n}", "u", at(), 1, queued_sec=2)])
    site.begin(6, 6, run_type="manual")
    place = {"region_id": uuid.UUID(int=0), "region_index": -1, "id": uuid.uuid4()}
    queued = {"state": "queued", "queued_dttm": site.now}
    site.airflow.insert("task_instance", dag_id="d", run_id="n5", task_id="u", **queued, **place)
    examples = [incident.example for incident in site.wait(700).stored()]
    assert "u has been queued for 11m 40s; the last 3 waited 2.0s to 2.0s" in examples


def weekly(site, first, *sizes, **options):
    for week, size in enumerate(sizes, first):
        end = week * WEEK + 2 * DAY
        site.now = max(site.now, at(end))
        site.begin(end - WEEK, end, **options)(size=size).wait(0, looks=1)
    return site.wait(30)


def test_empty_loads_are_one_incident_until_rows_come(site, told):
    site.start(watch="volume")
    weekly(site, 1, 41_200, 45_900, *[43_000] * 6, 0, 0, 0)
    assert (
        told()[0] == "d: unusual volume - t wrote 0 rows; the last 8 Tuesdays had 41,200 to 45,900"
    )
    weekly(site, -5, 43_000, run_type="backfill")
    assert site.states() == [("volume", "open")]
    assert weekly(site, 12, 43_000).states() == [("volume", "Recovered")]


@pytest.mark.parametrize("run_type", ["scheduled", "backfill"])
def test_empty_loads_of_the_past_raise_nothing(site, run_type):
    site.start(watch="volume").now = at(20 * WEEK)
    assert weekly(site, 1, *[43_000] * 8, 0, run_type=run_type).states() == []


def test_a_change_of_level_is_one_incident(site):
    weekly(site.start(watch="volume"), 1, *[43_000] * 8, *[9000] * 12)
    assert site.states() == [("volume", "Recovered")]


def test_routes_silences_and_every_channel_apply(site, told, webhooks):
    everywhere = {"kinds": "broken", "to": ["slack", "pager", "teams", "hook"]}
    routes = (everywhere, {"kinds": "failed", "to": "failures@example.com"})
    site.start(*routes).silence(HOUR, kind="broken")
    breaks(site).wait(700)
    assert told() == []
    site.wait(HOUR).wait(30)
    assert told()[0].startswith("d after a silence: broken file")
    assert (len(webhooks.alerts), told("failures@example.com")) == (1, [])
    assert all(
        "ValueError: bad" in json.dumps(webhooks.taken[to]) for to in ("slack", "teams", "hook")
    )


def test_a_new_recipient_hears_of_what_is_open_and_switching_off_closes_it(site, told):
    breaks(site).wait(700).start({"owner": "t", "to": "new@example.com"})
    assert len(told("new@example.com")) == 1
    site.start(watch="missed").wait(60)
    assert site.states() == [("broken", "No longer watched")]
    assert len(told()) == 2


def test_a_task_hears_only_of_itself_and_its_removal_ends_it(site, told):
    site.start(watch="volume").deploy(tasks={"t": TEAM, "u": "other@example.com"})
    weekly(site, 1, *[43_000] * 8, 0)
    assert (len(told()), told("other@example.com")) == (1, [])
    site.deploy(tasks={"u": "other@example.com"})
    assert site.wait(30).states() == [("volume", "Removed from Airflow")]
