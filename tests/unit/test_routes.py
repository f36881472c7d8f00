"""Routes as people type them."""

import json

import pytest

from airflow_audit_listener.incidents.audience import Subject, reasons
from airflow_audit_listener.model.routes import MAX_ROUTES
from airflow_audit_listener.model.settings import parse_settings

OWNERS = {"extract": "Data Eng", "report": "Finance, audit"}
SALES = Subject("Sales_EU", "failed", ["Tier1"], OWNERS, dict.fromkeys(OWNERS, ()))


def parse(routes):
    return parse_settings({"routes": routes if isinstance(routes, str) else json.dumps(routes)}.get)


@pytest.mark.parametrize(
    ("conditions", "tasks"),
    [
        ({}, "extract report"),
        ({"dag": "SALES_*", "tag": "tier1", "kinds": ["Failed"]}, "extract report"),
        ({" DAG ": "hr_*; sales_??", "Kinds": "failed"}, "extract report"),
        ({"owner": "finance"}, "report"),
        ({"owner": ["AUDIT", " data eng "]}, "extract report"),
        ({"owner": "fin"}, ""),
        ({"dag": "sales", "tag": "tier1"}, ""),
        ({"dag": "sales_*", "tag": "tier2"}, ""),
    ],
)
def test_all_that_is_given_must_match(conditions, tasks):
    settings = parse([conditions | {"to": ["chat"]}])
    assert (settings.problems, [task for _, task, _ in reasons(SALES, settings)]) == (
        {},
        tasks.split(),
    )


@pytest.mark.parametrize(
    "typed",
    [
        """'[{"to": ["a@example.com", "Chat"]}]'""",
        '{"To": " A@Example.com ; Chat, "}',
        json.dumps([{"to": ['"Example, A" <a@example.com>', "Chat"]}]),
    ],
)
def test_sloppy_routes_are_the_same_as_clean_ones(typed):
    assert [route.to for route in parse(typed).routes] == [("a@example.com", "Chat")]


@pytest.mark.parametrize(
    ("route", "said"),
    [
        ("chat", "is not an object"),
        ({"dag": "d"}, "needs text, or a list of texts, for 'to'"),
        ({"dags": "d", "to": "chat"}, "has the key 'dags'"),
        ({"owner": " ", "to": "chat"}, "needs text, or a list of texts, for 'owner'"),
        ({"tag": 1, "to": "chat"}, "needs text"),
        ({"dag": "^sales.*$", "to": "chat"}, "has a dag that is not a glob"),
        ({"kinds": ["fail"], "to": "chat"}, "has the kind 'fail'"),
        ({"to": "a@"}, "has a 'to' that is neither"),
        ({"to": "https://me:pw@hooks.example.com/secret"}, "has a 'to' that is neither"),
    ],
)
def test_a_bad_route_is_named_and_the_others_work(route, said):
    settings = parse([route, {"to": "good"}])
    assert f"[audit] routes: route 1 {said}" in settings.problems["routes"]
    assert "secret" not in settings.problems["routes"]
    assert [one.to for one in settings.routes] == [("good",)]


@pytest.mark.parametrize(
    ("typed", "said"),
    [("[" * 100_000, "not JSON"), ([{"to": "a"}] * (MAX_ROUTES + 1), "over 1000 routes")],
    ids=["deep", "many"],
)
def test_too_much_is_refused_visibly(typed, said):
    assert said in parse(typed).problems["routes"]
