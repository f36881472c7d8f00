"""Slack, PagerDuty, Teams and JSON, against loopback servers that keep the services' rules."""

import json
import logging
import re
from datetime import timedelta
from email.utils import format_datetime
from types import SimpleNamespace

import pytest
from harness import VERSION
from harness.carrier import read_health

from airflow_audit_listener.channels.connection import _CHANNELS
from airflow_audit_listener.journal import cursors, lease

SERVICES = {"slack": "slack", "pager": "v2", "teams": "teams", "hook": "hook"}
ALL = {"to": list(SERVICES)}
BAIT = "<!channel> @here <http://a.example|x> [x](https://a.example) www.a.example {{ 1/0 }} & *b*"


def pages(webhooks):
    keys = list(webhooks.alerts)
    return [(body["event_action"], keys.index(body["dedup_key"])) for body in webhooks.taken["v2"]]


def test_each_gives_cause_tasks_and_links_but_no_log_and_then_the_recovery(office, webhooks):
    office.start(ALL).run(load="disk full").run(load="disk full").run(load=None, then=20)
    for service in SERVICES.values():
        first, _ = map(json.dumps, webhooks.taken[service])
        for text in (
            "Error: disk full",
            "load",
            "/x/dags/d/",
            "tab=logs" if VERSION < (3, 0) else "load?try_number=1",
        ):
            assert text in first
        assert "line of the log" not in first
    assert pages(webhooks) == [("trigger", 0), ("resolve", 0)]
    assert all("Recovered: d" in str(webhooks.taken[name][1]) for name in ("slack", "teams"))
    opened, closed = webhooks.taken["hook"]
    assert (opened["type"], closed["type"], closed["runs"]) == ("run", "recovery", 1)
    (before,), (after,) = opened["incidents"], closed["incidents"]
    assert (before["id"], before["resolved_at"]) == (after["id"], None)
    assert after["resolved_at"] > after["opened_at"]
    assert webhooks.requests["hook"][0][1]["X-Team"] == "data"
    assert "format" not in webhooks.requests["teams"][0][1]


def test_the_json_has_the_documented_keys(office, webhooks, pytestconfig):
    office.start({"to": "hook"}).run(load="disk full")
    manual = (pytestconfig.rootpath / "docs/channels.md").read_text()
    documented, (sent,) = (
        json.loads(re.findall("(?s)```json(.*?)```", manual)[0]),
        webhooks.taken["hook"],
    )
    assert (list(sent), list(sent["incidents"][0])) == (
        list(documented),
        list(documented["incidents"][0]),
    )


def test_the_first_cause_leads_and_links_its_first_failure(office, webhooks):
    """MySQL puts the shortest key of a JSON object first."""
    office.start({"to": "hook"}).run(extract="the source is gone", load="the source is gone", z="x")
    first, second = webhooks.taken["hook"][0]["incidents"]
    assert (first["tasks"], second["tasks"]) == (["extract", "load"], ["z"])
    assert "extract" in first["log_url"]


def test_error_text_can_neither_mention_nor_link(office, webhooks):
    office.start(ALL).run(load=BAIT)
    for service in ("slack", "v2", "teams"):
        text = json.dumps(webhooks.taken[service], ensure_ascii=False)
        assert "{{ 1/0 }}" in text
        assert not re.search(r"<!channel|@here|://a\.example|\]\(|www\.", text)
    assert "&lt;" in json.dumps(webhooks.taken["slack"])
    assert "TextBlock" not in json.dumps(webhooks.taken["teams"]).replace("RichTextBlock", "")
    assert BAIT in webhooks.taken["hook"][0]["incidents"][0]["example"]


def test_the_largest_notice_fits_each_service_and_says_what_it_left_out(office, webhooks):
    names = [a + b for a in "ghijklmnopqrst" for b in "ghijklmnopqrst"]
    failures = {name + "t" * 247 + str(n): name + "&😀" * 900 for name in names for n in range(2)}
    office.start(ALL).run("d" * 250, **failures)
    assert [len(webhooks.taken[service]) for service in SERVICES.values()] == [1, 1, 1, 2]
    assert sum(len(part["incidents"]) for part in webhooks.taken["hook"]) == len(names)
    for service in ("slack", "v2", "teams"):
        assert re.search(r"And \d+ more incidents", str(webhooks.taken[service]))


def test_a_bad_run_is_one_page_which_ends_with_its_last_cause(office, webhooks):
    office.start({"to": "pager"}).run(a="x", b="y").run(a="x", b="y", c="z")
    office.run(a=None, b="y", c=None, then=20)
    assert pages(webhooks)[:3] == [("trigger", 0), ("trigger", 0), ("trigger", 1)]
    assert list(webhooks.alerts.values()) == [True, False]
    office.run(b=None, then=20)
    assert list(webhooks.alerts.values()) == [False, False]


def test_a_storm_is_rolled_up_on_every_channel(office, webhooks):
    office.start(ALL, email_storm_limit="1")
    for number in range(30):
        office.run(f"d{number}", a="x", then=0)
    office.wait(1).wait(300)
    assert [len(webhooks.taken[service]) for service in SERVICES.values()] == [2] * 4
    assert all("29 more runs failed in 29 DAGs" in str(sent[1]) for sent in webhooks.taken.values())


@pytest.mark.parametrize("name", SERVICES)
def test_a_lost_reply_brings_the_same_message_again(office, webhooks, name):
    webhooks.answers[SERVICES[name]] = "reply lost"
    office.start({"to": name}).run(a="x", then=0).wait(0)
    webhooks.answers.clear()
    office.wait(1).wait(1)
    first, second = webhooks.taken[SERVICES[name]]
    keys = {headers["Idempotency-Key"] for _, headers, _ in webhooks.requests[SERVICES[name]]}
    assert (first, len(keys)) == (second, 1)


@pytest.mark.parametrize(("status", "as_date"), [(429, False), (429, True), (503, False)])
def test_retry_after_outlasts_a_flush_and_a_new_leader(office, webhooks, status, as_date):
    until = format_datetime(office.now + timedelta(seconds=90))
    webhooks.answers["hook"] = (status, {"Retry-After": until if as_date else "90"})
    office.start({"to": "hook"}).run(a="x")
    webhooks.answers.clear()
    office.restart().wait(80).channels[-1].flush()
    assert len(webhooks.requests["hook"]) == 1
    office.wait(10)
    assert (len(webhooks.taken["hook"]), office.health("to.hook").condition) == (1, "ok")


def test_a_notice_of_several_requests_goes_on_where_a_429_stopped_it(office, webhooks):
    office.start({"to": "pager"}, email_storm_limit="2").run("d1", a="x").run("d2", a="x")
    office.wait(600).run("d3", a="x")
    webhooks.answers["v2"] = lambda: (429, {}) if len(webhooks.requests["v2"]) % 2 else None
    for number in (1, 2, 3):
        office.run(f"d{number}", a=None, then=0)
    for _ in range(4):
        office.wait(16)
    assert pages(webhooks)[3:] == [("resolve", number) for number in range(3)]


@pytest.mark.parametrize(
    "answer", [(302, {"Location": "/login"}), (404, {}), (500, {}), "no server"]
)
def test_a_dead_destination_waits_alone_unmutes_nothing_and_keeps_its_url(
    office, webhooks, mailbox, caplog, monkeypatch, answer
):
    caplog.set_level(logging.DEBUG)
    webhooks.answers["hook"] = answer
    with monkeypatch.context() as patch:
        if answer == "no server":
            dead = {"conn_type": "http", "host": f"http://127.0.0.1:1/hook/{webhooks.SECRET}"}
            patch.setenv("AIRFLOW_CONN_HOOK", json.dumps(dead))
        office.start({"to": "hook; teams, a@example.com"}).run(a="x", then=900)
    state = read_health()
    assert (len(mailbox.mails), len(webhooks.taken["teams"])) == (1, 1)
    assert (office.health("to.hook").pending, state.mail_working_at()) == (1, state.swept_at)
    assert "to.hook is failing" in state.problems()[0]
    assert "hooksecret" not in f"{state}{caplog.text}"
    webhooks.answers.clear()
    assert (office.wait(1).health("to.hook").condition, len(webhooks.taken["hook"])) == ("ok", 1)


def test_a_400_sets_one_notice_aside_for_a_replay(office, webhooks):
    webhooks.answers["v2"] = (400, {})
    office.start({"to": "pager"}).run(a="x")
    webhooks.answers.clear()
    office.run("e", a="x")
    assert (office.health("to.pager").set_aside, len(webhooks.alerts)) == (1, 1)
    assert office.health("mail").set_aside == 0
    assert (office.channels[-1].flush(replay=True).set_aside, len(webhooks.alerts)) == (0, 2)


def test_a_connection_that_no_route_names_is_told_the_end_and_then_forgotten(office, webhooks):
    office.start({"to": "pager"}).run(a="x").start({"to": "hook"}).run(a=None, then=20).restart()
    assert pages(webhooks) == [("trigger", 0), ("resolve", 0)]
    assert "to.pager" not in str(read_health())


def test_forgetting_a_connection_gives_up_its_notices(office, webhooks):
    office.start({"to": "pager"}).run(a="x").run(a="x")
    with lease.writing(None) as db:
        cursors.forget(db, "to.pager")
    office.start().run(a=None, then=86400)
    assert (pages(webhooks), "to.pager" in str(read_health())) == ([("trigger", 0)], False)


@pytest.mark.parametrize(
    ("connection", "said"),
    [
        (None, "Airflow has none of that id"),
        ({"conn_type": "postgres"}, "its type must be slackwebhook"),
        ({"conn_type": "slackwebhook", "host": "127.0.0.1"}, "its password must be"),
        ({"conn_type": "http", "host": "ftp://127.0.0.1/hooksecret"}, "not an http or https"),
        ({"conn_type": "http", "host": "127.0.0.1", "extra": {"Format": "team"}}, "json or teams"),
    ],
)
def test_a_bad_connection_is_named_before_anything_fails(office, monkeypatch, connection, said):
    if connection:
        monkeypatch.setenv("AIRFLOW_CONN_BAD", json.dumps(connection))
    error = office.start({"tag": "gold", "to": "bad"}).health("to.bad").last_error
    assert ("bad, in route 1 (tag gold)" in error, said in error) == (True, True)
    assert "hooksecret" not in error


@pytest.mark.parametrize(
    ("kind", "fields", "url"),
    [
        ("slackwebhook", {}, "https://hooks.slack.com/services/T/B"),
        ("slackwebhook", {"schema": "http", "host": "h/s/"}, "http://h/s/T/B"),
        ("pagerduty_events", {}, "https://events.pagerduty.com/v2/enqueue"),
        ("pagerduty_events", {"host": "eu.h"}, "https://eu.h/v2/enqueue"),
        ("http", {"host": " h/a?b=1 ", "port": 81, "schema": "HTTPS"}, "https://h:81/a?b=1"),
        ("https", {"host": "h", "schema": "a/b"}, "https://h/a/b"),
        ("http", {"host": "https://h/", "extra_dejson": {"endpoint": "/a"}}, "https://h/a"),
    ],
)
def test_where_a_connection_leads_with_nothing_sent(kind, fields, url):
    blank = dict.fromkeys(("host", "schema", "port", "login")) | {"extra_dejson": {}}
    connection = SimpleNamespace(**blank | fields, conn_type=kind, password="T/B")
    assert _CHANNELS[kind](connection)._url == url
