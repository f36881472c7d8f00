"""The real cause, the same in rows, spans, mail and reports."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from harness.site import as_data

from .conftest import CANARY


class Service(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(int(self.path[-3:]))


@pytest.fixture(scope="module")
def site(airflow):
    with HTTPServer(("127.0.0.1", 0), Service) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        (airflow.home / "service").write_text(f"http://127.0.0.1:{service.server_port}")
        airflow.trigger("children", "roots")
        airflow.wait_for_runs("children", "roots")
        service.shutdown()
    airflow.wait_for_delivery()
    return airflow


@pytest.fixture(scope="module")
def reported(site):
    return {row["cause"]: row["example"] for row in site.audit_json("report", "failures")}


@pytest.mark.parametrize(
    ("task_id", "expected", "wrapper"),
    [
        ("key_error", "KeyError: 'price'", "Bash command failed"),
        ("no_command", "ShellError: no-such-tool: command not found", "exit code 127"),
        ("gives_up", "ChildFailed: exit code 3: quota used up", "Bash command failed"),
        ("says_secret", "ChildFailed: exit code 2: cannot log in with ***", "Bash command failed"),
        ("external", "LookupError: no rate for EUR", "non-zero exit status 1"),
        (
            "captured",
            "ChildFailed: exit code 2: ls: cannot access '/no/***': No such file or directory",
            "CalledProcessError",
        ),
    ],
)
def test_a_childs_own_error_is_the_cause_everywhere(site, reported, task_id, expected, wrapper):
    end = site.end_of("children", task_id)
    assert f"{end.error_type}: {end.error_message}" == reported[end.cause] == expected
    assert [s.error for s in site.spans("children") if s.name.endswith(task_id)] == [expected]
    (mail,) = site.mailbox.about("children")
    assert end.error_message in mail.text
    assert wrapper in as_data(end.context)["traceback"]
    assert CANARY[:6] not in f"{end}{mail.text}"


def test_groups_statuses_and_sensors_are_told_apart(site, reported):
    ends = [event for event in site.events("roots") if event.task_id and event.phase == "END"]
    url = (site.home / "service").read_text()
    assert len({end.cause for end in ends}) == len(ends)
    assert sorted(reported[end.cause].partition(". Sensor has")[0] for end in ends) == [
        "AirflowSensorTimeout: Waited in vain for /in/orders.csv",
        "AirflowSensorTimeout: Waited in vain for /in/rates.csv",
        f"HTTPError: HTTP Error 404: Not Found for {url}/v1/a/404",
        f"HTTPError: HTTP Error 500: Internal Server Error for {url}/v1/a/500",
        "KeyError: 'price'",
        "PermissionError: bucket denied",
        "ValueError: 7 rows are bad",
    ]
    assert "ExceptionGroup" in as_data(site.end_of("roots", "in_group").context)["traceback"]
    (mail,) = site.mailbox.about("roots")
    assert mail.html.count("<details") == len(ends)
