"""The pages over a made-up journal. Airflow's login and UI are for `e2e` to prove."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from harness import VERSION
from harness.history import append, append_changes, at, rows
from harness.pages import text_of
from hypothesis import given
from hypothesis import strategies as st

from airflow_audit_listener.journal import cursors, lease, records
from airflow_audit_listener.model.changes import Change
from airflow_audit_listener.model.incidents import Incident, topic_of
from airflow_audit_listener.web import axes

pytestmark = pytest.mark.skipif(VERSION < (3, 1), reason="plugin pages came with 3.1")
MARKUP = '"><script>alert(1)</script>'


class Everyone:
    name = "ann"

    def __init__(self):
        self.without_logs = set()

    def readable_dags(self):
        return {"d", "D", "e", "f"}

    def may_read_logs(self, dag_id):
        return dag_id not in self.without_logs

    def __getattr__(self, right):
        return lambda *_: True


class Client:
    def __init__(self, http, viewer):
        self.http, self.viewer = http, viewer

    def read(self, route):
        answer = self.http.get(route)
        assert answer.status_code == 200, text_of(answer.text)
        return text_of(answer.text)


@pytest.fixture
def client(office, journal):
    from fastapi.testclient import TestClient
    from harness.tables import create

    from airflow_audit_listener.web import app

    with journal.begin() as db:
        create(db, "dag_tag")
    office.start({"to": "ann@example.com"})
    viewer = Everyone()
    app.app.dependency_overrides = {app.get_user: lambda: None, app._viewer: lambda: viewer}
    with TestClient(app.app) as http:
        yield Client(http, viewer)


def test_one_cause_in_several_dags_is_one_line_unless_that_would_give_it_away(client, office):
    office.run("d", t="no route to host 1").run("d", t="no route to host 2")
    office.run("e", t="no route to host 3").run("f", t="disk full").run("f", t=None)
    shown = client.read("/")
    assert re.search(r"Open 1 .* host 3 e, d ann@example.com .* 3 2 Resolved .*disk full", shown)
    assert 'aria-label="3 final failures in the last 24h"' in client.http.get("/").text
    assert "The same in other DAGs e" in client.read(f"/incidents/{office.stored()[0].id}")
    client.viewer.without_logs = {"e"}
    assert "Open 2" in client.read("/")
    assert "host 3" not in client.read("/")
    assert "other DAGs" not in client.read(f"/incidents/{office.stored()[0].id}")


def test_each_spell_of_a_cause_lists_its_own_runs(client, office):
    office.run(t="down").run(t="down").run(t=None).run(t="down")
    first, second = (client.read(f"/incidents/{one.id}") for one in office.stored())
    assert re.findall(r"n\d", first) == ["n2", "n1"]
    assert re.findall(r"n\d", second) == ["n4"]
    for run_id, incident in zip(("n2", "n4"), office.stored(), strict=True):
        assert f"/incidents/{incident.id}" in client.http.get(f"/dags/d/runs/{run_id}").text


def test_a_silence_from_the_page_covers_that_incident_alone_until_it_is_ended(
    client, office, mailbox
):
    office.start({"to": "ann@example.com"}, repeat_interval="0").run(t="down")
    route, headers = f"/incidents/{office.stored()[0].id}/silence", {"X-Audit-Page": "1"}
    client.http.post(route, json={"reason": "known", "length": "1 day"}, headers=headers)
    office.run(t="down")
    assert (len(mailbox.mails), "silenced" in client.read("/")) == (1, True)
    office.run(t="disk full").run("D", t="down")
    assert len(mailbox.mails) == 3
    client.http.post(f"{route}/end", headers=headers)
    office.wait(1).wait(1)
    assert "still failing after a silence" in mailbox.mails[-1].subject


def test_what_changed_goes_back_to_the_last_good_run_and_no_thing_crowds_out_the_rest(
    client, office
):
    office.run(t=None).wait(5 * 86400).run(t="down")
    noisy = (Change("update_variable", at(n, day=4), "cursor") for n in range(300))
    append_changes(
        Change("update_connection", at(day=-1), "too_early"),
        Change("update_connection", at(day=1), "warehouse", actor="bob"),
        Change("dag_version", at(day=2), "7", "d"),
        Change("dag_version", at(day=2), "8", "e"),
        Change("update_pool", at(day=6), "too_late"),
        *noisy,
    )
    shown = client.read(f"/incidents/{office.stored()[0].id}")
    found = re.findall(r"cursor|version \d|warehouse was updated bob|too_\w+|last good run", shown)
    assert found == ["cursor", "version 7", "warehouse was updated bob", "last good run"]


def test_times_follow_the_zone_in_evidence_too(client, office):
    evidence = "No run covers 2026-03-01 to 2026-03-01 06:30 UTC, said 2026-13-45 UTC"
    about = {"dag_id": "d", "kind": "window", "cause": "gap"}
    times = {"opened_at": at(), "last_seen": at(), "first_seq": 0, "deployment": "airflow"}
    with lease.writing(None) as db:
        one = Incident(id="1", topic=topic_of(**about), example=evidence, **about, **times)
        records.save(db, [one])
    for route in ("/", "/incidents/1", "/dags/d"):
        shown = client.read(f"{route}?tz=Asia/Tokyo")
        assert "covers 2026-03-01 09:00 to 2026-03-01 15:30 JST, said 2026-13-45 UTC" in shown
    assert "Times are in UTC" in client.read("/?tz=../../etc/passwd")


def test_users_text_stays_text(client, office):
    office.run(**{MARKUP: MARKUP}, options={"actor": MARKUP, "bundle_version": MARKUP})
    office.silence(60)
    append_changes(Change("update_variable", at(), MARKUP, actor=MARKUP))
    for route in (
        "/",
        f"/?dag={MARKUP}",
        "/dags/d",
        "/dags/d/runs/n1",
        f"/incidents/{office.stored()[0].id}",
    ):
        page = client.http.get(route).text
        assert ("&lt;script&gt;" in page, "<script" in page) == (True, False)


@pytest.mark.parametrize(
    ("route", "status", "said"),
    [
        ("/", 200, "Nothing is open."),
        ("/?owner=nobody", 200, "No DAG that you may read matches this filter."),
        ("/?page=99999999999999999999", 200, "Nothing is open."),
        ("/dags/d", 200, "No task of this DAG succeeded or failed in the last 7d."),
        ("/dags/d/runs/none", 200, "The journal holds nothing of this run."),
        ("/?since=year", 400, "must be one of 24h, 7d, 30d."),
        ("/dags/d?page=x", 400, "has a bad value for page."),
        ("/incidents/none", 404, "There is no such incident."),
        ("/dags/d%00", 404, "There is no page at this address."),
        ("/nowhere", 404, "There is no page at this address."),
    ],
)
def test_empty_states_and_bad_addresses_are_sentences(client, route, status, said):
    answer = client.http.get(route)
    assert (answer.status_code, said in text_of(answer.text)) == (status, True)


def test_a_journal_that_is_not_set_up_is_a_sentence(client, journal):
    from airflow_audit_listener.web import app

    del app.app.dependency_overrides[app._viewer]
    with journal.begin() as db:
        db.exec_driver_sql("DROP TABLE audit_alembic_version")
    answer = client.http.get("/")
    assert (answer.status_code, "No courier has set up the journal" in answer.text) == (503, True)


def test_delivery_is_a_sentence_with_the_raw_error_folded_away(client):
    def summary():
        return text_of(re.search("(?s)<summary>.*</summary>", client.http.get("/").text)[0])

    assert summary() == "✓ Delivery has no problems."
    with lease.writing(None) as db:
        cursors.change(db, "mail", last_error="<_InactiveRpcError>")
    assert summary().startswith("Cannot deliver mails. They wait in the journal")
    assert "<_InactiveRpcError>" in client.read("/")


def test_each_pass_has_its_own_scale_even_one_that_the_courier_never_saw(client):
    again = {"clear_number": 1, "pass_id": "second"}
    append(
        [
            *rows("d", "r", "t", at(day=-3), 1000, **again),
            *rows("d", "r", None, at(), 10, **again),
            *rows("d", "r", "t", at(), 10, try_number=2, **again),
        ]
    )
    page = client.http.get("/dags/d/runs/r").text
    assert re.findall(r'key success" style="[^"]*width:(\d+)', page) == ["95", "95"]
    assert "2 attempts in 2 passes" in text_of(page)


def test_a_large_run_is_paged_and_its_failures_can_be_picked(client):
    many = [e for n in range(600) for e in rows("d", "r", "t", at(n), 1, map_index=n)]
    append([*many, *rows("d", "r", "t", at(600), 1, error=("E", "m"), map_index=600)])
    assert client.read("/dags/d/runs/r?page=2").count(" try 1") == 101
    assert re.findall(r"t\[\d+\] try", client.read("/dags/d/runs/r?failed=1")) == ["t[600] try"]


def test_crowded_charts_keep_what_stands_out_and_mark_new_versions(client):
    events = []
    for n in range(400):
        seconds, start = {123: 90, 399: 7}.get(n, 10), at(600 * (n - 400))
        own = {"dag_version": "1" if n < 300 else "2"}
        events += rows("d", f"n{n}", None, start, seconds, **own)
        events += rows("d", f"n{n}", "t", start, seconds, rows_written=1000 + n, **own)
    append(events)
    page = client.http.get("/dags/d").text
    assert "Latest 7.0s, usually 10.0s · 1 regression · wrote 1,399 rows" in text_of(page)
    assert len(re.findall(r'mark odd" [^>]*runs/n123/', page)) == 1
    assert 150 < page.count('<a class="mark') < 210
    assert re.findall(r"<span>(v\d)</span>", page) == ["v2", "v2"]


def test_a_mapped_task_shows_its_slowest_expansion_and_only_whole_sums(client):
    events = []
    for run_id, start in (("n1", at(-15, day=-1)), ("n2", at(-100))):
        events += rows("d", run_id, None, start, 30)
        for index in (1, 2):
            events += rows("d", run_id, "t", start, 10 * index, map_index=index, rows_written=index)
    append(events)
    page = client.http.get("/dags/d?since=24h").text
    assert "Latest 20.0s, usually 20.0s · wrote 3 rows" in text_of(page)
    assert re.findall(r'title="(\d+) rows?,', page) == ["3"]


def test_a_period_with_too_much_to_read_is_cut_visibly(client, monkeypatch):
    monkeypatch.setattr("airflow_audit_listener.web.overview._EVENTS_COMPARED", 4)
    monkeypatch.setattr("airflow_audit_listener.web.trends._EVENTS_READ", 4)
    append([e for n in range(9) for e in rows("d", f"n{n}", "t", at(60 * (n - 9)), 1)])
    for route in ("/", "/dags/d"):
        assert "Since 2026-02-28 23:57 only" in client.read(route)


def test_flaky_tasks_are_counted_as_in_the_report(client):
    failed = rows("d", "n1", "t", at(-100), 5, error=("E", "m"), will_retry=True)
    passed = rows("d", "n1", "t", at(-70), 5, try_number=2)
    append([*failed, *passed, *rows("d", "n2", "t", at(-50), 5)])
    assert "d › t 1 of 2 1 30.0s" in client.read("/")


@given(st.floats(0, 1e9), st.sampled_from([axes.of_seconds, axes.of_counts]))
def test_an_axis_holds_its_values_with_a_few_ticks_that_differ(most, scale):
    axis = scale(most)
    assert axis.high >= most * (1 - 1e-12)
    assert 2 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 5


@given(
    st.datetimes(datetime(2026, 1, 1), datetime(2027, 1, 1), timezones=st.just(UTC)),  # noqa: DTZ001
    st.timedeltas(timedelta(), timedelta(days=400)),
    st.sampled_from(["UTC", "America/New_York", "Asia/Kathmandu"]).map(ZoneInfo),
)
def test_a_time_axis_has_a_few_ticks_within_it(first, length, zone):
    axis = axes.of_times(first, first + length, zone)
    assert 1 <= len(axis.ticks) <= 5
    assert all(axis.low <= value <= axis.high for value in axis.ticks)
