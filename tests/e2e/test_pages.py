"""The pages inside a real Airflow, served under a URL prefix."""

import shutil

import pytest
import requests
from harness import VERSION
from harness.site import PASSWORD

pytestmark = pytest.mark.skipif(VERSION < (3, 1), reason="plugin pages came with 3.1")
ROUTES = ("/", "/dags/bad", "/dags/bad/runs/r1")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def site(new_site):
    with new_site("simple", AIRFLOW__CORE__AUTH_MANAGER="picky_auth.PickyAuthManager") as site:
        site.url += "/flow"
        site.env["AIRFLOW__API__BASE_URL"] = f"{site.url}/"
        site.env["AIRFLOW__CORE__EXECUTION_API_SERVER_URL"] = f"{site.url}/execution/"
        site.mailbox.refusals["team@example.com"] = "550 5.2.1 mailbox at relay-7 is closed"
        site.up().trigger("good", "bad", "busy")
        site.wait_for_runs("good", "bad", "busy")
        site.wait_for_delivery()
        yield site


def get(site, route, user=None):
    headers = {"Authorization": f"Bearer {site.token(user)}"} if user else {}
    return requests.get(f"{site.url}/audit{route}", headers=headers, timeout=60)


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_needs_a_login(site, route):
    assert (get(site, route).status_code, get(site, route, "alice").status_code) == (401, 200)


def test_a_denied_user_sees_nothing_of_that_dag(site):
    assert [get(site, route, "dana").status_code for route in ROUTES] == [200, 403, 403]
    assert "it broke" in get(site, "/", "alice").text
    overview = get(site, "/", "dana").text
    assert "number 0 broke" in overview
    assert ("it broke" in overview, "dags/bad" in overview) == (False, False)


def test_error_text_needs_the_right_to_read_logs(site):
    for route in ("/", "/dags/bad/runs/r1"):
        assert "ValueError" in get(site, route, "alice").text
        assert "ValueError" not in get(site, route, "vera").text
        assert "broke" not in get(site, route, "vera").text


def test_a_sinks_text_needs_the_right_to_read_configuration(site):
    assert "relay-7" in get(site, "/", "alice").text
    assert "relay-7" not in get(site, "/", "vera").text
    assert "refused some" in get(site, "/", "vera").text


def test_in_a_browser(site):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page(
            color_scheme="null"
        )
        page.set_default_timeout(60_000)
        page.set_viewport_size({"width": 1600, "height": 900})
        page.route(lambda url: not url.startswith(site.url), lambda route: route.abort())
        page.goto(f"{site.url}/")
        page.fill("input[name=username]", "alice")
        page.fill("input[name=password]", PASSWORD)
        page.keyboard.press("Enter")
        frame = page.frame_locator("iframe")

        page.get_by_role("link", name="Audit").click()
        expect(frame.get_by_text("ValueError: it broke")).to_have_count(2)  # open, and a cause
        expect(frame.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
        page.evaluate("localStorage.setItem('theme', 'dark')")
        page.reload()
        expect(frame.locator("body")).not_to_have_css("background-color", "rgb(255, 255, 255)")

        page.goto(f"{site.url}/dags/busy")
        page.locator("a[href$='plugin/audit-dag']").click()
        expect(frame.get_by_role("img", name="Durations of work")).to_be_visible()

        page.goto(f"{site.url}/dags/busy/runs/r1")
        page.locator("a[href$='plugin/audit-dag_run']").click()
        expect(frame.get_by_text("Critical path: first › work[")).to_be_visible()
        frame.get_by_role("link", name="work[1]").first.click()  # the same link as in the mail
        expect(frame.get_by_text("number 1 broke").first).to_be_attached()
