"""From events in a journal to incidents, and to mail at a real server."""

import random
import re
from dataclasses import replace

import pytest
from harness.carrier import Carrier, read_health
from harness.history import append, at, rows, run_of

from airflow_audit_listener.host.database import engine
from airflow_audit_listener.incidents.sink import IncidentSink
from airflow_audit_listener.journal import cursors, lease, retention
from airflow_audit_listener.model.incidents import Silence
from airflow_audit_listener.model.notices import Item, Thread
from airflow_audit_listener.model.settings import Settings
from airflow_audit_listener.reports.query import Scope, run_report
from airflow_audit_listener.sinks.snowflake.sink import SnowflakeSink

HOUR, DAY = 3600, 86400
LEAD, ANN, BEN = "lead@example.com", "ann@example.com", "ben@example.com"
BY_OWNER = ({"owner": "ann", "to": ANN}, {"owner": "ben", "to": BEN})


def states(office):
    return [(one.cause, one.runs, bool(one.resolved_at)) for one in office.stored()]


def subjects(mailbox, to=LEAD):
    return [mail.subject.removeprefix("[Airflow] ") for mail in mailbox.mails if mail.to == [to]]


def test_it_counts_runs_and_ends_when_all_its_tasks_have_passed_with_nobody_listening(office):
    office.start().run(a="node 1 down", b="node 2 down", c="full").run(a=None, b="node 3 down")
    assert states(office) == [("Error: node … down", 2, False), ("Error: full", 1, False)]
    office.run(b=None, then=100).run(a="node 4 down")
    assert [state[1:] for state in states(office)] == [(2, True), (1, False), (1, False)]
    with engine().connect() as db:
        found = list(run_report(db, "incidents", Scope(since=at()))[1])
    assert [row["time_to_recover_sec"] and round(row["time_to_recover_sec"]) for row in found] == [
        None,
        None,
        2,
    ]


def test_a_run_is_counted_once_however_its_failures_are_paged(office, monkeypatch):
    monkeypatch.setattr(IncidentSink, "page_size", 1)
    office.start()
    first, second = (run_of("d", number, at(), {"a": "x", "b": "x"}) for number in (1, 2))
    for pair in zip(first, second, strict=True):
        append(pair)
    assert states(office.wait(1)) == [("Error: x", 2, False)]


@pytest.mark.parametrize(
    ("number", "day", "failed_day", "resolves"),
    [
        (4, None, None, False),  # an older run that ends late
        (5, None, None, True),  # the same, cleared
        (6, None, None, True),
        (6, -9, -1, False),  # a backfill
        (4, -1, -9, True),
        (6, 0, 900, True),  # the failed one was triggered for a date far ahead
    ],
)
def test_which_run_resolves(office, number, day, failed_day, resolves):
    def dated(day):
        return {"logical_date": None if day is None else at(5, day=day)}

    office.start().run(number=5, options=dated(failed_day), then=9, a="x")
    office.run(number=number, options=dated(day), a=None)
    assert states(office) == [("Error: x", 1, resolves)]


def test_retries_skips_history_and_earlier_successes_change_nothing(office):
    office.start().wait(9).run(options={"will_retry": True}, a="retried")
    office.run(options={"historic": True}, a="old").run(a="x")
    append(rows("d", "n8", "a", office.now, 0, "SKIPPED") + rows("d", "n9", "a", at(), 1))
    assert states(office.wait(1)) == [("Error: x", 1, False)]


def test_a_reminder_lists_the_runs_and_the_recovery_is_a_short_reply(office, mailbox):
    office.start(email_to=LEAD)
    for _ in range(4):
        office.run(a="x", b="y")
    office.wait(4 * HOUR).run(a="x", b="y").run(a=None, b=None, then=20)
    first, reminder, recovery = mailbox.mails
    assert reminder.subject == "[Airflow] d reminder: 3 more runs failed - Error: x"
    for part in (reminder.text, reminder.html):
        assert ("n2, n3, n4" in part, "a line of the log" in part) == (True, True)
    assert recovery.subject == f"Re: {first.subject}"
    assert recovery.message["In-Reply-To"] == first.message["Message-ID"]
    assert recovery.message["References"].startswith(first.message["References"])
    assert recovery.text.startswith("Recovered: d")
    assert ("1 more run failed" in recovery.text, "n5" in recovery.html) == (True, True)
    assert len(recovery.text) < 400


def test_a_delayed_mail_says_what_has_recovered_and_no_reply_follows(office, mailbox):
    mailbox.refusals["*"] = "421 Closing"
    office.start(email_to=LEAD).run(a="x", b="y").run(a="x", b="y").run(a=None, b="y", then=HOUR)
    mailbox.refusals.clear()
    office.wait(1).wait(DAY)
    (mail,) = mailbox.mails
    assert re.search(r"Error: x\s+New\s+Recovered on 2026", mail.text)
    assert not re.search(r"Error: y\s+New\s+Recovered", mail.text)
    assert ("1 run: Error: x" in mail.text, "2 runs: Error: y" in mail.text) == (True, True)


def test_a_long_run_is_told_at_the_hold_and_once_more_at_its_end(office, mailbox):
    office.start(email_to=LEAD)
    for task in "abc":
        append(run_of("d", 1, office.now, {task: "x"})[:1])
        office.wait(0).wait(599 if task == "a" else 700)
        assert len(mailbox.mails) == (task != "a")
    office.run(number=1, d="x")
    early, late = mailbox.mails
    assert ("2 tasks failed" in early.text, "2 more tasks failed" in late.text) == (True, True)
    assert late.subject == f"Re: {early.subject}"


def test_teams_that_share_a_cause_read_only_their_own_part(office, mailbox):
    office.start(*BY_OWNER)
    for _ in range(2):
        office.run(ann="node 111 down", ben="node 222 down")
    office.wait(5 * HOUR).run(ann=None, ben=None, then=20)
    for to, others in ((ANN, r"\bben\b|node 222"), (BEN, r"\bann\b|node 111")):
        texts = [m.subject + m.text + m.html for m in mailbox.mails if m.to == [to]]
        assert (len(texts), re.search(others, " ".join(texts))) == (3, None)


@pytest.mark.parametrize(
    "bad", [{"owners": "ben", "to": BEN}, {"owner": "ben", "to": "ben.example.com"}]
)
def test_a_bad_route_is_named_and_holds_its_notices(office, mailbox, bad):
    office.start(BY_OWNER[0], bad).run(ann="x", ben="y").run(ann="x", ben="y").restart()
    assert "route 2" in str([office.settings.problems, read_health().problems()])
    assert [mail.to for mail in mailbox.mails] == [[ANN]]
    office.start(*BY_OWNER).restart()
    assert [mail.to for mail in mailbox.mails] == [[ANN], [BEN]]
    assert ("n1" in mailbox.mails[1].subject, "n2" in mailbox.mails[1].text) == (True, True)
    office.run(ann=None, ben=None, then=20)
    assert (len(mailbox.mails), read_health().problems()) == (4, [])


def test_routes_that_are_not_json_hold_all_their_notices(office, mailbox):
    office.start(routes="[{'to': 'ann@example.com'}]", email_to=LEAD).run(ann="x")
    office.start(*BY_OWNER, email_to=LEAD)
    assert [mail.to for mail in mailbox.mails] == [[LEAD], [ANN]]


def test_a_silence_stops_notices_and_what_outlasts_it_is_announced(office, mailbox):
    office.start(email_to=LEAD).silence(DAY, dag="d*", kind="failed")
    office.run(a="x", b="y").run(a="x", b=None).run("d2", a="x").run("d2", a=None)
    office.run("other", a="x").wait(DAY - 60)
    assert (len(office.stored()), len(mailbox.mails)) == (4, 1)
    office.wait(60).wait(DAY)
    assert subjects(mailbox)[1:] == ["d still failing after a silence - Error: x"]
    assert ("a line of the log" in (text := mailbox.mails[1].text), "n1, n2" in text) == (
        True,
        True,
    )
    office.run(a=None, then=20)
    assert mailbox.mails[2].text.startswith("Recovered: d")


def test_so_is_an_incident_that_was_told_before_it(office, mailbox):
    office.start(email_to=LEAD).run(a="x").run("e", a="x").silence(60)
    office.wait(61).wait(DAY)
    assert subjects(mailbox)[2:] == ["d still failing after a silence - Error: x"]


def test_a_silence_of_one_task_leaves_the_others_and_outlasts_a_shorter_one(office, mailbox):
    office.start(email_to=LEAD)
    office.silence(60, task="noisy*"), office.silence(HOUR, task="noisy_1")
    office.run(noisy_1="x", real="y").wait(120)
    assert ("noisy" in mailbox.mails[0].text, len(mailbox.mails)) == (False, 1)
    office.wait(HOUR)
    assert subjects(mailbox)[1:] == ["d still failing after a silence - Error: x"]


def test_a_recovery_waits_for_the_end_of_a_silence(office, mailbox):
    office.start(email_to=LEAD).run(a="x").silence(HOUR)
    office.run(a="x").run(a=None, then=60)
    assert len(mailbox.mails) == 1
    office.wait(HOUR).wait(DAY)
    assert [mail.text[:12] for mail in mailbox.mails[1:]] == ["Recovered: d"]


@pytest.mark.parametrize("seed", range(3))
def test_no_restart_or_outage_loses_a_run_or_floods(office, mailbox, webhooks, seed):
    chance, bad = random.Random(seed), {"ann": set(), "ben": set()}
    office.start({"owner": "ann", "to": ANN}, {"owner": "ben", "to": ["hook", "pager"]})
    for number in range(1, 41):
        outcomes = {task: chance.choice([None, "x", "x", "y"]) for task in bad}
        for task in filter(outcomes.get, bad):
            bad[task].add(f"n{number}")
        office.run(f"d{chance.randrange(2)}", chance.choice([0, 30, 600]), **outcomes)
        if chance.random() < 0.2:
            is_down = chance.random() < 0.5
            mailbox.refusals = {"*": "421 Closing"} if is_down else {}
            webhooks.answers = dict.fromkeys(("hook", "v2"), (503, {})) if is_down else {}
        if chance.random() < 0.2:
            office.restart()
    mailbox.refusals, webhooks.answers = {}, {}
    office.run("d0", ann=None, ben=None).run("d1", ann=None, ben=None).wait(DAY).wait(DAY)
    mailed = set(re.findall(r"\bn\d+\b", " ".join(mail.text for mail in mailbox.mails)))
    posted = [one for body in webhooks.taken["hook"] for one in body["incidents"]]
    assert (mailed, {run for one in posted for run in one["run_ids"]}) == (bad["ann"], bad["ben"])
    assert sum(body["runs"] for body in webhooks.taken["hook"]) == len(bad["ben"])
    assert len({mail.message["Message-ID"] for mail in mailbox.mails}) == len(mailbox.mails)
    assert len(mailbox.mails) < len(bad["ann"])
    assert set(webhooks.alerts.values()) == {False}


def test_a_crash_before_the_cursor_moves_counts_nothing_twice(office, monkeypatch):
    office.start().run(a="x", then=0)
    with monkeypatch.context() as patch:
        patch.setattr(cursors, "settle", lambda *_: 1 / 0)
        assert "ZeroDivisionError" in office.incidents.round().last_error
    assert states(office.restart()) == [("Error: x", 1, False)]


def test_pruning_keeps_what_is_open_or_not_yet_in_snowflake(office, warehouse):
    office.start(email_to=LEAD).silence(1, dag="none")
    office.run(a="x", b="y").run(a=None, then=DAY)

    def prune():
        retention.prune_incidents(office.now, None, has_archive=True)
        while retention.prune(office.now):
            pass
        return [len(office.stored(*kind)) for kind in ((), (Thread,), (Item,), (Silence,))]

    assert prune() == [2, 2, 1, 0]  # a recovery stays as long as its incident
    Carrier("snowflake", office.term, Settings(snowflake_conn_id="warehouse")).flush()
    assert prune() == [1, 1, 0, 0]


def test_snowflake_gains_a_row_for_each_state_that_a_flush_sees(office, warehouse):
    def flush():
        assert snowflake.flush().last_error is None
        table = "ops.pipeline_incident_log"
        found = f"SELECT runs, resolved_at IS NOT NULL AS ended FROM {table} ORDER BY event_time"
        return [(row["runs"], row["ended"]) for row in warehouse.query(found)]

    office.start()
    snowflake = Carrier(
        "snowflake", office.term, replace(office.settings, snowflake_conn_id="warehouse")
    )
    office.run(a="x").run(a="x")
    assert flush() == flush() == [(2, False)]
    office.run(a=None)
    assert flush() == [(2, False), (2, True)]
    warehouse.query("DELETE FROM ops.pipeline_incident_log")
    with lease.writing(None) as db:
        cursors.offer_again(db, "snowflake")
    assert flush() == [(2, True)]


def test_rows_keep_flowing_and_incidents_wait_if_the_role_may_not_create(
    office, warehouse, emulator
):
    settings = Settings(snowflake_conn_id="warehouse")
    SnowflakeSink(settings).prepare_tables()
    warehouse.query("DROP TABLE ops.pipeline_incident_log")
    emulator.fault = "may not alter"
    snowflake = Carrier("snowflake", office.start().run(a="x").term, settings)
    assert (snowflake.round().last_error, office.health("snowflake").pending) == (None, 0)
    with pytest.raises(Warning, match=r"CREATE TABLE IF NOT EXISTS ops\.pipeline_incident_log"):
        SnowflakeSink(settings).check()
    emulator.fault = None
    snowflake.flush()
    assert len(warehouse.query("SELECT 1 FROM ops.pipeline_incident_log")) == 1
