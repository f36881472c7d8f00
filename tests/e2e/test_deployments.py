"""Airflow beyond one machine, on its own executors."""

import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import oracle

from airflow_audit_listener.demo.sandbox import free_port, is_listening, wait_until

pytestmark = pytest.mark.deployment
TASKS = ("files.by_alias", "files.by_hook", "on_snowflake.load")


def assert_complete(site, *dag_ids):
    site.wait_for_runs(*dag_ids)
    site.wait_for_delivery()
    oracle.assert_snowflake_matches_airflow(site)
    oracle.assert_traces_are_connected(site.collector.spans)
    ran = {event.span_id for event in site.events() if event.phase == "END" and event.started_at}
    assert {span.span_id for span in site.collector.spans} == ran


def start_worker(site, name, *prefix, queues="default", **env):
    """It has a home of its own, and neither a database nor Snowflake or mail credentials."""
    home = site.home / name
    home.mkdir()
    own = {
        "AIRFLOW_HOME": str(home),
        "HOME": str(home),
        "GATES": str(site.home),
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{home}/none.db",
        **dict.fromkeys(["AIRFLOW_CONN_WAREHOUSE", "AIRFLOW_CONN_SMTP_DEFAULT"], ""),
    }
    command = ("airflow", "celery", "worker", "--skip-serve-logs", "-c", "2", "-H", name)
    site.start(name, *prefix, *command, "--pid", str(site.home / f"{name}.pid"), **own | env)


@pytest.fixture
def celery(new_site):
    redis = f"redis://127.0.0.1:{(port := free_port())}/0"
    env = {
        "AIRFLOW__CORE__EXECUTOR": "CeleryExecutor",
        "AIRFLOW__CELERY__BROKER_URL": redis,
        "AIRFLOW__CELERY__RESULT_BACKEND": redis,
        "AIRFLOW__CELERY__SYNC_PARALLELISM": "1",
        "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "30",
    }
    with new_site("simple", **env) as site:
        site.start(
            "redis", "redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""
        )
        yield site.up()


def test_celery_with_two_schedulers_and_a_worker_that_is_lost_with_its_disk(celery):
    site = celery
    site.start_scheduler("second")
    for name in ("one", "two"):
        start_worker(site, name)
    site.trigger("gated", "busy")
    site.wait_for_runs("busy")
    ancestors = {parent.pid for parent in site.reached("gated").parents()}
    (lost,) = [name for name in ("one", "two") if site.processes[name].pid in ancestors]
    site.kill(lost)
    shutil.rmtree(site.home / lost)

    assert_complete(site, "gated", "busy")
    assert site.story("gated") == {"waits": "1 RUNNING, 1 FAILED", "breaks": "0 UPSTREAM_FAILED"}
    (killed,), (busy,) = site.mailbox.about("gated"), site.mailbox.about("busy")
    assert "HeartbeatTimeout" in killed.subject
    assert "No log: " in killed.html
    assert "raise ValueError" in busy.html  # from the hand-over: its log is out of reach too
    assert len(site.mailbox.mails) == 2


def test_a_fresh_interpreter_with_a_read_only_home_and_logs_in_s3(celery):
    import boto3

    site, port = celery, free_port()
    site.start("s3", "moto_server", "-H", "127.0.0.1", "-p", str(port))
    wait_until(lambda: is_listening(port), "moto")
    s3 = {"endpoint_url": f"http://127.0.0.1:{port}", "region_name": "us-east-1"}
    boto3.client("s3", aws_access_key_id="test", aws_secret_access_key="test", **s3).create_bucket(
        Bucket="logs"
    )
    site.env |= {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AIRFLOW_CONN_S3": json.dumps(
            {"conn_type": "aws", "login": "test", "password": "test", "extra": s3}
        ),
        "AIRFLOW__LOGGING__REMOTE_LOGGING": "True",
        "AIRFLOW__LOGGING__REMOTE_BASE_LOG_FOLDER": "s3://logs/airflow",
        "AIRFLOW__LOGGING__REMOTE_LOG_CONN_ID": "s3",
    }
    site.kill("scheduler")
    site.start_scheduler()
    start_worker(
        site, "pod", HOME="/proc", AIRFLOW__CORE__EXECUTE_TASKS_NEW_PYTHON_INTERPRETER="True"
    )
    site.trigger("bad")
    assert_complete(site, "bad")
    assert site.end_of("bad", "breaks").error_type == "ValueError"
    assert not list(site.home.glob("logs/dag_id=bad"))
    assert "Task failed with exception" in site.mailbox.about("bad")[0].html


def test_run_as_user(new_site):
    if os.geteuid() or not shutil.which("sudo"):
        pytest.skip("needs root and sudo")
    with new_site("elsewhere") as site:
        site.prepare()
        for folder in site.home.parents[:2]:  # pytest makes its folders private
            folder.chmod(folder.stat().st_mode | 0o005)
        site.run("chmod", "-R", "a+rwX", str(site.home))
        site.env["PYTHONDONTWRITEBYTECODE"] = "1"
        site.start_core()
        site.trigger("impersonated")
        assert_complete(site, "impersonated")
        assert site.end_of("impersonated", "as_nobody").error_message == "running as nobody"
        assert site.end_of("impersonated", "in_bash").error_type == "ShellError"


def test_beside_openlineage(new_site):
    lineage, seen = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            lineage.append((event["job"]["name"], event["eventType"]))
            touched = [one["name"] for one in event["inputs"] + event["outputs"]]
            seen.append((*lineage[-1], touched, "sql" in event["job"].get("facets", {})))
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        transport = json.dumps({"type": "http", "url": f"http://127.0.0.1:{server.server_port}"})
        with new_site("simple", "touches", AIRFLOW__OPENLINEAGE__TRANSPORT=transport) as site:
            site.up().trigger("good", "bad")
            assert_complete(site, "good", "bad")
            assert {event.source for event in site.events() if event.duration_sec} == {"listener"}
            assert len(site.mailbox.mails) == 1
            assert {("good.first", "COMPLETE"), ("bad.breaks", "FAIL")} <= set(lineage)

            def what_it_sees(run_id):
                seen.clear()
                site.trigger("files", "on_snowflake", run_id=run_id)
                ends = {("files", "COMPLETE"), ("on_snowflake", "COMPLETE")}
                wait_until(lambda: ends <= {one[:2] for one in seen}, "both runs")
                wait_until(lambda: sum(one[0] in TASKS for one in seen) == 6, "their tasks")
                site.warehouse.query("DROP TABLE sales")
                return sorted(one for one in seen if one[0] in TASKS)

            beside_us = what_it_sees("on")
            site.wait_for_runs("files", "on_snowflake")
            assert site.end_of("on_snowflake", "load").rows_written == 3
            site.kill("scheduler")
            site.start_scheduler(AIRFLOW__AUDIT__ENABLED="False")
            assert what_it_sees("off") == beside_us
            assert f"{site.home}/touched.csv" in str(beside_us)
        server.shutdown()
