"""Sites that are set up badly or unusually."""

import re
import socket

import pytest

from airflow_audit_listener.demo.sandbox import wait_until

pytestmark = pytest.mark.breadth


def test_dags_test_with_a_retry_and_then_again_with_the_same_run_id(new_site):
    with new_site("retrying") as site:
        site.prepare()
        for _ in range(2):  # the second deletes the first run, and makes it again
            site.run("airflow", "dags", "test", "retrying", "2024-01-01")
            site.audit("flush")
        ends = [e for e in site.events() if e.phase == "END"]
        told = [(e.try_number, e.status, bool(e.will_retry), e.error_type) for e in ends]
        once = [(1, "FAILED", True, "ValueError"), (2, "SUCCESS", False, None)]
        assert told == 2 * [*once, (None, "SUCCESS", False, None)]
        assert all(event.started_at for event in ends)
        assert len({event.attempt_id for event in ends}) == 6
        assert site.audit_json("verify") == []


def test_a_bad_option_pauses_its_sink_and_health_goes_to_airflows_metrics(new_site):
    with socket.socket(type=socket.SOCK_DGRAM) as statsd:
        statsd.bind(("127.0.0.1", 0))
        statsd.settimeout(120)
        env = {
            "AIRFLOW__AUDIT__TRACE_PARENT": "sideways",
            "AIRFLOW__METRICS__STATSD_ON": "True",
            "AIRFLOW__METRICS__STATSD_HOST": "127.0.0.1",
            "AIRFLOW__METRICS__STATSD_PORT": str(statsd.getsockname()[1]),
            "AIRFLOW__METRICS__METRICS_ALLOW_LIST": "audit",
        }
        with new_site("simple", **env) as site:
            site.up().trigger("good")
            site.wait_for_runs("good")
            assert site.end_of("good").status == "SUCCESS"
            message = "[audit] trace_parent is 'sideways'; use upstream or run."
            wait_until(lambda: site.sql("SELECT 1 FROM audit_sink WHERE failures > 1"), "retries")
            (file,) = site.files_with(message)
            assert file.read_text().count(message) == 2  # at the start, and from the paused sink
            assert site.collector.spans == []
            wait_until(lambda: b"airflow.audit.snowflake.pending:" in statsd.recv(9000), "a gauge")


@pytest.mark.one_version
def test_on_a_newer_airflow_with_other_tables_we_say_so_once_and_step_aside(new_site):
    with new_site("simple") as site:
        site.prepare()
        site.env["PRETEND_NEWER_AIRFLOW"] = "1"
        site.run("airflow", "dags", "reserialize")
        site.start_core()
        site.trigger("bad")
        wait_until(lambda: site.mailbox.native("bad"), "Airflow's own mail")
        message = "does not know the tables of Airflow 3.99.0"
        (file,) = wait_until(lambda: site.files_with(message), "the courier's message")
        assert file.read_text().count(message) == 1
        assert not site.files_with("No audit courier is able to mail")  # it was never muted


@pytest.mark.one_version
class TestOnPostgres:
    @pytest.fixture(autouse=True)
    def _only_there(self, request):
        if request.config.getoption("--database") != "postgres":
            pytest.skip("needs PostgreSQL's schemas and roles")

    def test_our_tables_go_into_airflows_schema(self, new_site):
        with new_site(
            "simple", migrated=False, AIRFLOW__DATABASE__SQL_ALCHEMY_SCHEMA="flow"
        ) as site:
            site.sql("CREATE SCHEMA flow")
            name = site.database_url.rpartition("/")[2]
            site.sql(f"ALTER DATABASE {name} SET search_path = flow")  # Airflow needs this
            site.prepare()
            site.sql(f"ALTER DATABASE {name} SET search_path = public, flow")
            site.run("airflow", "dags", "test", "good")
            site.audit("flush")
            schemas = site.sql(
                "SELECT DISTINCT schemaname FROM pg_tables WHERE tablename LIKE 'audit%'"
            )
            assert schemas == [("flow",)]
            assert len(site.audit_json("report", "attempts")) == 2

    def test_a_courier_with_no_right_to_create_tables_says_so_and_recovers(self, new_site):
        with new_site("simple") as site:
            site.prepare()
            site.sql("CREATE ROLE no_ddl LOGIN IN ROLE pg_read_all_data, pg_write_all_data")
            site.sql("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
            site.env["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"] = site.database_url.replace(
                "airflow@", "no_ddl@"
            )
            site.start_core()
            site.trigger("good")
            wait_until(lambda: site.sql("SELECT 1 FROM dag_run WHERE state = 'success'"), "the run")
            output = site.home / "scheduler.out"
            complaint = r"cannot work, and tries again in (\d+) s.*permission denied for schema"
            wait_until(
                lambda: max(map(int, re.findall(complaint, output.read_text())), default=0) >= 4,
                "back-off",
            )
            site.sql("GRANT CREATE ON SCHEMA public TO no_ddl")
            site.wait_for_runs("good")
            assert site.end_of("good").status == "SUCCESS"
