"""The commands, and sites that are set up badly or unusually."""

import re
import shutil
import socket
from pathlib import Path

import pytest
from harness import VERSION, oracle

from airflow_audit_listener.demo.sandbox import wait_until

NO_SNOWFLAKE = {"AIRFLOW__AUDIT__SNOWFLAKE_CONN_ID": ""}


class TestWithNoScheduler:
    """These tests are the steps of one story."""

    @pytest.fixture(scope="class")
    def site(self, new_site):
        with new_site("simple") as site:
            site.prepare()
            off = {"AIRFLOW__AUDIT__ENABLED": "False"}
            site.run("airflow", "dags", "test", "bad", "2024-01-01", check=False, **off)
            site.mailbox.mails.clear()
            yield site

    def test_commands_say_that_there_is_no_journal_yet(self, site):
        done = site.audit("status", check=False)
        assert (done.returncode, done.stdout) == (1, "")
        assert "Start the scheduler" in done.stderr
        assert "Traceback" not in done.stderr

    def test_dags_test_is_recorded_and_earlier_history_is_not(self, site):
        site.run("airflow", "dags", "test", "good", "2024-01-01")
        site.audit("flush", **NO_SNOWFLAKE)
        assert site.story("good") == dict.fromkeys(["first", "second"], "1 RUNNING, 1 SUCCESS")
        assert site.end_of("good", "first").source == "listener"
        assert site.events("bad") == []

    def test_backfill_imports_rows_only_and_only_once(self, site):
        rows = 5 if VERSION >= (3, 0) else 4  # Airflow 2 stores no start under `dags test`
        assert site.audit("backfill", "--since", "1d").stdout.startswith(f"Added {rows} rows")
        assert site.audit("backfill", "--since", "1d").stdout.startswith("Added 0 rows")
        site.audit("flush", **NO_SNOWFLAKE)
        assert {event.source for event in site.events("bad")} == {"backfill"}
        assert (site.mailbox.mails, site.spans("bad")) == ([], [])

    def test_prune_keeps_what_snowflake_has_not_had(self, site):
        assert site.audit("prune", "--before", "0s").stdout.startswith("Dropped 0 events")

    def test_snowflake_configured_later_gets_everything_into_a_hand_made_table(self, site):
        site.warehouse.query("CREATE SCHEMA ops")
        site.warehouse.query("CREATE TABLE ops.pipeline_audit_log (dag_id VARCHAR, note VARCHAR)")
        site.warehouse.query("INSERT INTO ops.pipeline_audit_log VALUES ('old', 'keep me')")
        site.audit("flush")
        kept = site.warehouse.query("SELECT note FROM ops.pipeline_audit_log WHERE dag_id = 'old'")
        assert kept == [{"note": "keep me"}]
        site.warehouse.query("DELETE FROM ops.pipeline_audit_log WHERE dag_id = 'old'")
        oracle.assert_snowflake_matches_airflow(site)

    def test_verify_finds_what_snowflake_lacks_and_resend_mends_it(self, site):
        site.warehouse.query("DELETE FROM ops.pipeline_audit_log WHERE task_id = 'blocked'")
        (found,) = site.audit_json("verify")
        assert (found["difference"], found["task_id"]) == ("not in Snowflake", "blocked")
        site.audit("flush", "--resend")
        assert site.audit("verify").stdout == "Airflow, the journal and Snowflake agree.\n"
        oracle.assert_snowflake_matches_airflow(site)

    def test_reports_and_views(self, site):
        site.audit("schema", "--apply")
        assert len(site.warehouse.query("SELECT * FROM ops.pipeline_attempts")) == 4
        table = site.audit("report", "Attempts", "--dag", " GOOD; bad").stdout.splitlines()
        assert (len(table), max(map(len, table)) <= 100) == (6, True)
        assert site.audit("report", "flaky").stdout.startswith("Nothing in flaky since")
        assert (
            "Did you mean: good?"
            in site.audit("report", "flaky", "--dag", "god", check=False).stderr
        )

    def test_doctor_names_each_fault_and_its_remedy(self, site, emulator):
        env = {
            "AIRFLOW__AUDIT__EMAIL_HOLD": "soon",
            "AIRFLOW__AUDIT__EMAILS_TO": "a@example.com",
            "AIRFLOW__EMAIL__SUBJECT_TEMPLATE": "/subject",
        }
        emulator.fault = site.collector.fault = "wrong password"
        try:
            found = site.audit_json("doctor", "--send-test-mail", "Me <me@example.com>", **env)
        finally:
            emulator.fault = site.collector.fault = None
        checks = {check["check"]: f"{check['result']} {check['detail']}" for check in found}
        assert re.match(
            "FAILED .*Incorrect username or password.*sql/setup.sql", checks["snowflake"]
        )
        assert re.match("FAILED .*UNAUTHENTICATED.*_HEADERS", checks["traces"])
        assert checks["settings"].startswith("FAILED [audit] email_hold is 'soon'")
        assert "did you mean AIRFLOW__AUDIT__EMAIL_TO?" in checks["settings"]
        assert checks["courier"].startswith("FAILED No courier is running")
        assert checks["mail"].startswith("ok SMTP through")
        assert checks["subject of mail"].startswith("warning")
        assert [mail.to for mail in site.mailbox.mails] == [["me@example.com"]]

    def test_pruned_attempts_are_not_journalled_again_except_by_backfill(self, site):
        before = {event.audit_id for event in site.events()}
        assert site.audit("prune", "--before", "0s").stdout.startswith(
            f"Dropped {len(before)} events"
        )
        site.sql("UPDATE dag_run SET updated_at = (SELECT swept_at FROM audit_lease)")
        site.audit("flush")
        assert site.events() == []
        site.audit("backfill", "--since", "1d")
        after = {event.audit_id for event in site.events()}
        assert after <= before
        assert len(before - after) == (0 if VERSION >= (3, 0) else 2)  # those same starts

    def test_airflows_database_commands_leave_the_journal_alone(self, site):
        before = site.events()
        site.run("airflow", "db", "migrate")
        site.run("airflow", "db", "check")
        site.run(
            "airflow",
            "db",
            "clean",
            "--clean-before-timestamp",
            "2037-01-01",
            "--yes",
            "--tables",
            "dag_run,task_instance,xcom,log",
        )
        assert site.sql("SELECT id FROM dag_run") == [] or VERSION < (3, 0)  # it keeps the last
        assert site.events() == before

    def test_the_courier_prunes_by_itself_and_snowflake_keeps_its_rows(self, site):
        site.audit("flush")
        rows = site.warehouse.query("SELECT 1 FROM ops.pipeline_audit_log")
        assert site.events()
        site.start("courier", "airflow-audit", "courier", AIRFLOW__AUDIT__RETENTION_DAYS="0")
        wait_until(lambda: not site.events(), "the journal to be pruned")
        site.kill("courier")
        assert site.warehouse.query("SELECT 1 FROM ops.pipeline_audit_log") == rows

    def test_the_folder_shim_is_harmless_beside_the_entry_point(self, site):
        shutil.copytree(Path(__file__).parents[2] / "plugins", site.home / "plugins")
        listed = site.run("airflow", "plugins", "--output", "json")
        assert listed.stdout.count('"name": "airflow_audit_listener"') == 1
        assert "already registered" not in listed.stdout + listed.stderr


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
@pytest.mark.breadth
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
@pytest.mark.breadth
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
