"""The commands, on an Airflow with no scheduler."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from harness import VERSION, oracle

from airflow_audit_listener.demo.sandbox import wait_until

NO_SNOWFLAKE = {"AIRFLOW__AUDIT__SNOWFLAKE_CONN_ID": ""}


def add_history(site):
    """A run of "bad" from before the plugin, and one of "good" that is only in the journal."""
    site.prepare()
    off = {"AIRFLOW__AUDIT__ENABLED": "False"}
    site.run("airflow", "dags", "test", "bad", "2024-01-01", check=False, **off)
    site.run("airflow", "dags", "test", "good", "2024-01-01")
    site.audit("flush", **NO_SNOWFLAKE)
    site.mailbox.mails.clear()
    return site.database_url


@pytest.fixture(scope="module")
def history(new_site, database):
    with new_site("simple") as site:
        return add_history(site) if database.copies else None


@pytest.fixture
def site(new_site, history):
    with new_site("simple", copy_of=history) as site:
        if not history:
            add_history(site)
        yield site


def import_everything(site):
    site.audit("backfill", "--since", "1d")
    site.audit("flush")


def test_commands_say_that_there_is_no_journal_yet(new_site):
    with new_site() as site:
        site.migrate()
        done = site.audit("status", check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Start the scheduler" in done.stderr
    assert "Traceback" not in done.stderr


def test_dags_test_is_recorded_and_earlier_history_is_not(site):
    assert site.story("good") == dict.fromkeys(["first", "second"], "1 RUNNING, 1 SUCCESS")
    assert site.end_of("good", "first").source == "listener"
    assert site.events("bad") == []


def test_backfill_imports_rows_only_and_only_once(site):
    rows = 6 if VERSION >= (3, 0) else 4  # Airflow 2 stores no start or trigger under `dags test`
    assert site.audit("backfill", "--since", "1d").stdout.startswith(f"Added {rows} rows")
    assert site.audit("backfill", "--since", "1d").stdout.startswith("Added 0 rows")
    site.audit("flush", **NO_SNOWFLAKE)
    assert {event.source for event in site.events("bad")} == {"backfill"}
    assert (site.mailbox.mails, site.spans("bad")) == ([], [])


def test_prune_keeps_what_snowflake_has_not_had(site):
    assert site.audit("prune", "--before", "0s").stdout.startswith("Dropped 0 events")


def test_snowflake_configured_later_gets_everything_into_a_hand_made_table(site):
    site.warehouse.query("CREATE SCHEMA ops")
    site.warehouse.query("CREATE TABLE ops.pipeline_audit_log (dag_id VARCHAR, note VARCHAR)")
    site.warehouse.query("INSERT INTO ops.pipeline_audit_log VALUES ('old', 'keep me')")
    import_everything(site)
    kept = site.warehouse.query("SELECT note FROM ops.pipeline_audit_log WHERE dag_id = 'old'")
    assert kept == [{"note": "keep me"}]
    site.warehouse.query("DELETE FROM ops.pipeline_audit_log WHERE dag_id = 'old'")
    oracle.assert_snowflake_matches_airflow(site)


@pytest.mark.breadth
def test_verify_finds_what_snowflake_lacks_or_has_wrong_and_says_how_to_mend_it(site):
    import_everything(site)
    site.warehouse.query("DELETE FROM ops.pipeline_audit_log WHERE task_id = 'blocked'")
    (found,) = site.audit_json("verify")
    assert (found["difference"], found["task_id"]) == ("not in Snowflake", "blocked")
    site.audit("flush", "--resend")
    site.warehouse.query(
        "UPDATE ops.pipeline_audit_log SET status = 'SUCCESS' WHERE task_id = 'blocked'"
    )
    done = site.audit("verify", check=False)
    assert (done.returncode, "UPSTREAM_FAILED" in done.stdout) == (1, True)
    site.warehouse.script(done.stdout.partition("runs:")[2].strip().splitlines())
    seal = site.audit_json("status")["seal"]["digest"]
    on_a_terminal = site.audit("verify", "--seal", seal.upper(), FORCE_COLOR="1", TERM="xterm")
    assert on_a_terminal.stdout == "Airflow, the journal and Snowflake agree.\n"
    assert ("100%" in on_a_terminal.stderr, "%" in done.stderr) == (True, False)
    oracle.assert_snowflake_matches_airflow(site)


def test_reports_and_views(site):
    import_everything(site)
    site.audit("schema", "--apply")
    assert len(site.warehouse.query("SELECT * FROM ops.pipeline_attempts")) == 4
    table = site.audit("report", "Attempts", "--dag", " GOOD; bad").stdout.splitlines()
    assert (len(table) >= 6, max(map(len, table)) <= 100) == (True, True)
    failed = site.audit_json("report", "attempts", "--status", "failed; Upstream_Failed")
    assert {(row["dag_id"], row["by_hand"]) for row in failed} == {("bad", False)}
    assert site.audit("report", "flaky").stdout.startswith("Nothing in flaky since")
    assert (
        "Did you mean: good?" in site.audit("report", "flaky", "--dag", "god", check=False).stderr
    )


def test_doctor_names_each_fault_and_its_remedy(site, emulator):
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
    assert re.match("FAILED .*Incorrect username or password.*sql/setup.sql", checks["snowflake"])
    assert re.match("FAILED .*UNAUTHENTICATED.*_HEADERS", checks["traces"])
    assert checks["settings"].startswith("FAILED [audit] email_hold is 'soon'")
    assert "did you mean AIRFLOW__AUDIT__EMAIL_TO?" in checks["settings"]
    assert checks["courier"].startswith("FAILED No courier is running")
    assert checks["mail"].startswith("ok SMTP through")
    assert checks["subject of mail"].startswith("warning")
    assert [mail.to for mail in site.mailbox.mails] == [["me@example.com"]]


@pytest.mark.breadth
def test_status_stays_healthy_and_says_what_an_owner_has_to_run(site, emulator):
    site.audit("schema", "--apply")
    drops = (
        "DROP TABLE ops.pipeline_change_log",
        "ALTER TABLE ops.pipeline_run_log DROP COLUMN owner",
    )
    site.warehouse.script(drops)
    emulator.fault = "may not alter"
    try:
        site.start_courier()
        site.audit("flush")
        said = site.audit("status").stdout
        assert "No view was changed" in site.audit("schema", "--apply", check=False).stderr
    finally:
        emulator.fault = None
    owed = [line for line in said.splitlines() if line.startswith(("ALTER", "CREATE"))]
    assert len(owed) == 2
    site.warehouse.script(owed)
    site.audit("flush")
    assert "owner" not in site.audit("status").stdout
    assert len(site.warehouse.query("SELECT 1 FROM ops.pipeline_change_log")) == len(site.changes())
    assert site.audit_json("verify") == []


@pytest.mark.breadth
def test_pruned_attempts_are_not_journalled_again_except_by_backfill(site):
    import_everything(site)
    before = {event.audit_id for event in site.events()}
    count = len(before) + len(site.changes())
    assert site.audit("prune", "--before", "0s").stdout.startswith(f"Dropped {count} events")
    site.sql("UPDATE dag_run SET updated_at = (SELECT swept_at FROM audit_lease)")
    site.audit("flush")
    assert site.events() == []
    site.audit("backfill", "--since", "1d")
    after = {event.audit_id for event in site.events()}
    assert after <= before
    site.audit("flush")
    assert site.audit_json("verify") == []
    assert len(before - after) == (0 if VERSION >= (3, 0) else 2)  # those same starts


@pytest.mark.breadth
def test_airflows_database_commands_leave_the_journal_alone(site):
    assert (before := site.events())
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


@pytest.mark.breadth
def test_the_courier_prunes_by_itself_and_snowflake_keeps_its_rows(site):
    site.audit("flush")
    rows = site.warehouse.query("SELECT 1 FROM ops.pipeline_audit_log")
    assert site.events()
    site.start("courier", "airflow-audit", "courier", AIRFLOW__AUDIT__RETENTION_DAYS="0")
    wait_until(lambda: not site.events(), "the journal to be pruned")
    site.kill("courier")
    assert site.warehouse.query("SELECT 1 FROM ops.pipeline_audit_log") == rows


@pytest.mark.parametrize("installed", [True, False])
def test_the_folder_shim_loads_us_only_if_no_entry_point_does(new_site, installed):
    with new_site() as site:
        shutil.copytree(Path(__file__).parents[2] / "plugins", site.home / "plugins")
        done = site.run(sys.executable, "-m", "plugin_probe", *["--uninstalled"] * (not installed))
    assert json.loads(done.stdout.splitlines()[-1]) == {
        "sources": ["EntryPointSource" if installed else "PluginsDirectorySource"],
        "errors": [],
        "listener": 1,
        "policy": 1,
    }
