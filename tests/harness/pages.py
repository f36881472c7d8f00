"""Reads our pages, with and without a browser."""

import html
import re
import shutil
from contextlib import contextmanager

import pytest
import requests

from .site import PASSWORD

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def text_of(page):
    inline = re.sub(r"(?s)<style>.*?</style>|</?(a|b|time)\b[^>]*>", "", page)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", inline)).split())


def ask(site, route, user=None, method="GET", headers=(), **more):
    login = {"Authorization": f"Bearer {site.token(user)}"} if user else {}
    url = f"{site.url}/audit{route}"
    return requests.request(method, url, headers=login | dict(headers), timeout=60, **more)


def read(site, route, user="alice"):
    return text_of(ask(site, route, user).text)


@contextmanager
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=40_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


def sign_in(chromium, site, user, path):
    """Through FAB's form. The page can reach nothing but this site."""
    page = chromium.new_page(viewport={"width": 1600, "height": 1000}, timezone_id="UTC")
    page.set_default_timeout(60_000)
    page.route(lambda url: not url.startswith(site.url), lambda route: route.abort())
    page.goto(site.url + path)
    page.fill("input[name=username]", user)
    page.fill("input[name=password]", PASSWORD)
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Incidents").first.wait_for()
    return page
