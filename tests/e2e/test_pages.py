"""The pages inside a real Airflow with the FAB auth manager, served under a URL prefix.

Alice and Bob are admins. Vera sees every DAG but no logs, configuration or variables. Dana may read
and edit the DAG "busy" alone.
"""

import re
import sys
from urllib.parse import quote
from zoneinfo import ZoneInfo

import pytest
from harness import VERSION, pages
from harness.pages import ask, read
from harness.site import PASSWORD, utc
from playwright.sync_api import expect

from airflow_audit_listener.demo.sandbox import wait_until

pytestmark = pytest.mark.skipif(VERSION < (3, 1), reason="plugin pages came with 3.1")
LONG = "x" * 250
FAB = "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager"
SHORT_LOG_NAMES = (
    "{{ ti.dag_id[:40] }}/{{ ti.run_id[:80] }}/{{ ti.task_id[:40] }}/{{ ti.map_index }}/"
    "{{ try_number | default(ti.try_number) }}.log"
)
FROM_THE_PAGE = {"X-Audit-Page": "1"}
SILENCE = {"reason": "known", "length": "1 hour"}


@pytest.fixture(scope="module")
def site(new_site):
    options = {
        "AIRFLOW__CORE__AUTH_MANAGER": FAB,
        "AIRFLOW__FAB__AUTH_RATE_LIMITED": "False",
        "AIRFLOW__LOGGING__LOG_FILENAME_TEMPLATE": SHORT_LOG_NAMES,
        "AIRFLOW__AUDIT__EMAIL_TO": "closed@example.com",
    }
    with new_site("pages", migrated=False, **options) as site:
        site.url += "/flow"
        site.env["AIRFLOW__API__BASE_URL"] = f"{site.url}/"
        site.env["AIRFLOW__CORE__EXECUTION_API_SERVER_URL"] = f"{site.url}/execution/"
        site.mailbox.refusals["closed@example.com"] = "550 5.2.1 mailbox at relay-7 is closed"
        site.migrate()
        site.run(sys.executable, "-m", "fab_users", PASSWORD)
        site.up()
        wait_until(lambda: site.sql("SELECT changes_seen_at FROM audit_lease")[0][0], "a look")
        site.api("POST", "/variables", {"key": "rate_url", "value": "v"}, "bob")
        site.trigger("feeder", "bad", "marked", "rerun", "cut_short")
        site.trigger(LONG[:230], run_id=LONG)
        act_by_hand(site)
        site.wait_for_runs("bad", "busy", "cut_short", LONG[:230])
        site.wait_for_runs("rerun", ends=2)
        site.wait_for_story("marked", "breaks", "now SUCCESS")
        site.wait_for_delivery()
        site.busy_run = quote(site.end_of("busy").run_id, safe="")
        yield site


def act_by_hand(site):
    for name in ("cut_short_by_name", "cut_short_in_bulk", "rerun"):
        site.reached(name)
    site.mark("cut_short", "success", "by_name", user="bob")
    marks = {"action": "update", "entities": [{"task_id": "in_bulk", "new_state": "success"}]}
    site.api("PATCH", "/dags/cut_short/dagRuns/r1/taskInstances", {"actions": [marks]})
    site.wait_for_runs("marked")
    site.mark("marked", "success", "breaks", user="bob")
    site.open_gate("rerun")
    site.wait_for_runs("rerun")
    site.clear("rerun", "waits", user="bob")


def incident_of(site, dag_id):
    return (
        "/incidents/" + site.sql("SELECT id FROM audit_incident WHERE dag_id = :d", d=dag_id)[0].id
    )


def routes_of_bad(site):
    return ("/dags/bad", "/dags/bad/runs/r1", incident_of(site, "bad"))


def test_every_route_needs_a_login_and_says_so(site):
    for route in ("/", "/loader.js", *routes_of_bad(site)):
        assert ask(site, route, "alice").status_code == 200
        for headers in ({}, {"Authorization": "Bearer forged"}):
            answer = ask(site, route, headers=headers)
            assert (answer.status_code, "You are signed out" in answer.text) == (401, True)


def test_a_user_of_one_dag_sees_nothing_of_the_others(site):
    for route in routes_of_bad(site):
        answer = ask(site, route, "dana")
        assert (answer.status_code, "You may not read this DAG" in answer.text) == (403, True)
    own = ("/", "/dags/busy", f"/dags/busy/runs/{site.busy_run}", incident_of(site, "busy"))
    for route in own:
        page = ask(site, route, "dana").text
        assert "number 0 broke" in page
        assert not re.search(r"feeder|dags/bad|ledger|Finance|onerror|rate_url", page)
    assert "Caused by 1 attempt that you may not read" in read(site, own[2], "dana")
    assert "Caused by feeder › load, r1" in read(site, own[2])


def test_error_text_needs_the_right_to_read_logs(site):
    for route in ("/", *routes_of_bad(site)):
        assert "ValueError" in ask(site, route, "alice").text
        answer = ask(site, route, "vera")
        assert (answer.status_code, re.findall("ValueError|broke", answer.text)) == (200, [])


def test_a_sinks_text_needs_the_right_to_read_configuration(site):
    assert "relay-7" in read(site, "/")
    assert "relay-7" not in read(site, "/", "vera")
    assert "Some mails were refused." in read(site, "/", "vera")


def test_an_incident_shows_its_traceback_who_was_told_and_what_changed(site):
    route = incident_of(site, "bad")
    wait_until(lambda: "Variable rate_url was created bob" in read(site, route), "the change")
    for expected in ("raise ValueError(message)", "Told team@example.com", "r1 breaks, try 1"):
        assert expected in read(site, route)
    assert "rate_url" not in read(site, route, "vera")
    (mail,) = [mail for mail in site.mailbox.mails if mail.subject.startswith("[Airflow] bad ")]
    assert f'href="{site.url}/plugin/audit{route}"' in mail.html


@pytest.mark.parametrize("asked", ["dag=BAD", "owner=+Ledger;nobody", "tag=finance&since=30D"])
def test_the_overview_is_filtered_by_its_address(site, asked):
    shown = read(site, f"/?{asked}")
    assert ("Open 1" in shown, "bad › breaks" in shown, "busy" in shown) == (True, True, False)


def test_a_run_shows_original_outcomes_and_who_did_what(site):
    marked = read(site, "/dags/marked/runs/r1")
    assert "failed: ValueError then marked success by bob" in marked
    assert re.search("alice( Test)? triggered the run", marked)  # 3.4 stores the full name
    rerun = read(site, "/dags/rerun/runs/r1")
    assert ("2 attempts in 2 passes" in rerun, "bob cleared waits" in rerun) == (True, True)
    bad = read(site, "/dags/bad/runs/r1")
    assert "r1 1 attempt " in bad
    assert "blocked did not run upstream failed" in bad
    assert f"Trace {site.end_of('bad').trace_id}" in bad
    assert "4,321 success" in read(site, "/dags/feeder/runs/r1")


def test_a_dag_shows_the_latest_duration_and_none_that_a_mark_ended(site):
    first, second = (site.end_of("rerun", "waits", number).duration_sec for number in (1, 2))
    assert f"{first:.1f}" != f"{second:.1f}"
    assert f"Latest {second:.1f}s" in read(site, "/dags/rerun")
    assert read(site, "/dags/cut_short").count("No timed success") == 2


def test_only_an_editor_can_silence_and_only_from_the_page(site):
    def post(dag_id, user, headers=FROM_THE_PAGE, ending="", **body):
        route = f"{incident_of(site, dag_id)}/silence{ending}"
        return ask(site, route, user, "POST", headers, **body or {"json": SILENCE}).status_code

    for ending in ("", "/end"):
        assert [post("bad", user, ending=ending) for user in (None, "dana", "vera")] == [
            401,
            403,
            403,
        ]
        assert post("busy", "dana", {}, ending, data=SILENCE) == 403
        assert post("busy", "dana", FROM_THE_PAGE | {"Sec-Fetch-Site": "same-site"}, ending) == 403
    assert post("busy", "dana", json=SILENCE | {"reason": " "}) == 400
    assert "Silence for" not in read(site, incident_of(site, "bad"), "vera")
    assert site.sql("SELECT 1 FROM audit_silence") == []


@pytest.fixture(scope="module")
def chromium():
    with pages.browser() as chromium:
        yield chromium


def test_from_a_notice_to_a_silence_and_the_right_log_in_a_browser(site, chromium):
    incident = f"/plugin/audit{incident_of(site, 'busy')}"
    page = pages.sign_in(chromium, site, "dana", incident)
    page.goto(site.url + incident)
    expect(page.get_by_role("heading", name="ValueError: number 0 broke")).to_be_visible()

    page.get_by_label("Reason").press_sequentially("vendor <b>outage")
    with page.expect_response(re.compile("/audit/incidents/.*Tokyo")):
        page.evaluate(set_zone("Asia/Tokyo"))
    opened_at = utc(site.sql("SELECT opened_at FROM audit_incident WHERE dag_id = 'busy'")[0][0])
    there = f"{opened_at.astimezone(ZoneInfo('Asia/Tokyo')):%Y-%m-%d %H:%M}"
    expect(page.locator(".facts")).to_contain_text(there)
    page.keyboard.press("Enter")  # the text and the focus have outlasted that
    expect(page.locator(".audit")).to_contain_text("by dana: vendor <b>outage")
    assert site.audit_json("silence", "list")[0]["created_by"] == "dana"
    page.get_by_role("button", name="End the silence").click()
    expect(page.get_by_label("Reason")).to_be_visible()

    page.evaluate("window.isSameDocument = true")
    page.get_by_role("link", name="asset_triggered").click()
    expect(page.get_by_text("Critical path: first › work[")).to_be_visible()
    for index, try_number in ((1, 1), (0, 2)):
        page.get_by_role("link", name=f"work[{index}] try {try_number}").press("Enter")
        expect(page.get_by_text(f"number {index} broke on try {try_number}").first).to_be_visible()
        page.go_back()
    page.go_back()
    expect(page).to_have_url(site.url + incident)
    assert page.evaluate("window.isSameDocument")
    assert page.frames == [page.main_frame]

    page.context.clear_cookies()
    page.evaluate(set_zone("UTC"))
    signed_out = page.get_by_text("You are signed out").or_(page.locator("input[name=password]"))
    expect(signed_out).to_be_visible()


def set_zone(name):
    """As Airflow's own menu does."""
    return f"""localStorage.setItem("timezone", '"{name}"');
        dispatchEvent(new StorageEvent("local-storage", {{key: "timezone"}}))"""


@pytest.mark.breadth
def test_the_overview_in_a_browser_with_both_looks_and_on_a_phone(site, chromium):
    page = pages.sign_in(chromium, site, "alice", "/")
    page.get_by_role("link", name="Incidents").click()
    expect(page.locator(".issues")).to_contain_text("it <img src=x onerror=alert(1)> broke")
    badge = page.locator(".badge.bad").first
    for look, colour in (("dark", "rgb(255, 123, 132)"), ("light", "rgb(194, 32, 47)")):
        page.evaluate(
            f"dispatchEvent(new StorageEvent('storage', {{key: 'theme', newValue: '{look}'}}))"
        )
        expect(badge).to_have_css("color", colour)

    page.get_by_label("Tag").fill("finance")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("tag=finance"))
    expect(page.locator(".issues tbody tr")).to_have_count(1)
    site.trigger("bad", run_id="r2")
    expect(page.locator(".issues [data-name=Runs]")).to_have_text("2")  # by itself
    page.get_by_role("link", name="30d").click()
    expect(page).to_have_url(f"{site.url}/plugin/audit?since=30d&tag=finance")
    page.go_back()
    page.go_back()
    expect(page.get_by_label("Tag")).to_have_value("")

    page.goto(f"{site.url}/dags/rerun")
    page.locator("a[href$='plugin/audit-trends']").click()
    page.get_by_role("link", name="24h").click()
    expect(page).to_have_url(f"{site.url}/dags/rerun/plugin/audit-trends?since=24h")
    page.locator(".mark.usual[href]").last.click()
    expect(page.get_by_role("heading", name="2 attempts in 2 passes")).to_be_visible()
    page.get_by_role("link", name="Incidents").first.click()
    expect(page.locator(".issues")).to_be_visible()

    page.set_viewport_size({"width": 390, "height": 800})
    overflowing = """[...document.querySelectorAll(".audit *")]
        .filter((one) => one.getBoundingClientRect().right > 390).map((one) => one.outerHTML)"""
    for link, then in (
        ("yyy", "Latest failure"),
        (LONG[:230], "Trends"),
        ("1 failed run", "1 attempt"),
    ):
        assert page.evaluate(overflowing) == []
        page.locator(".audit").get_by_role("link", name=link).first.click()
        expect(page.get_by_role("heading", name=then).first).to_be_visible()
        expect(page.locator(".audit")).to_be_in_viewport()
    assert page.evaluate(overflowing) == []
