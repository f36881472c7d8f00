"""An upgrade of Airflow, or of this package, under an existing journal."""

import os
from pathlib import Path

import pytest
from harness import oracle

from airflow_audit_listener.demo.sandbox import wait_until


@pytest.mark.upgrade
def test_from_an_older_airflow_nothing_is_lost_or_doubled(new_site):
    older = Path(os.environ["OLDER"], "bin")
    with new_site("simple", migrated=False, AIRFLOW__CORE__FERNET_KEY="") as site:
        airflow = str(older / "airflow")
        path = {"PATH": f"{older}{os.pathsep}{site.env['PATH']}"}

        def start_older(**env):
            site.start("scheduler", airflow, "scheduler", "--skip-serve-logs", **path, **env)

        def finish(run_id):
            site.run(airflow, "dags", "trigger", "busy", "--run-id", run_id)
            ended = f"SELECT 1 FROM dag_run WHERE run_id = '{run_id}' AND state = 'failed'"
            wait_until(lambda: site.sql(ended), "the run's end")

        site.run(airflow, "db", "migrate")
        site.run(airflow, "dags", "reserialize")
        if not site.run(airflow, "version").stdout.splitlines()[-1].startswith("2."):
            site.start(
                "api", airflow, "api-server", "--host", "127.0.0.1", "--port", str(site.port)
            )
            site.wait_for_api()
        start_older()
        finish("r1")
        site.wait_for_runs("busy")
        site.wait_for_delivery()
        before = site.events()
        site.kill("scheduler")
        start_older(AIRFLOW__AUDIT__EMBEDDED_COURIER="False")
        finish("unseen")  # the journal first hears of this run after the upgrade
        for name in list(site.processes):
            site.kill(name)

        (site.home / "airflow.cfg").unlink()
        site.up().wait_for_runs("busy", ends=2)
        site.clear("busy", "first")
        site.wait_for_runs("busy", ends=3)
        site.wait_for_delivery()
        assert site.events()[: len(before)] == before
        oracle.assert_snowflake_matches_airflow(site)
        assert len({mail.message["Message-ID"] for mail in site.mailbox.about("busy")}) == 2


@pytest.mark.upgrade
def test_from_the_last_release_pending_rows_and_mail_go_out_once(new_site, emulator):
    older = Path(os.environ["OLDER"], "bin")
    env = {
        "AIRFLOW__AUDIT__REPEAT_INTERVAL": "14400",
        "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
    }
    with new_site("simple", **env) as site:
        site.migrate()
        airflow = str(older / "airflow")
        site.run(airflow, "dags", "reserialize")
        site.start("api", airflow, "api-server", "--host", "127.0.0.1", "--port", str(site.port))
        site.start("scheduler", airflow, "scheduler", "--skip-serve-logs")
        site.wait_for_api()
        wait_until(lambda: site.files_with(" leads"), "the courier")
        site.wait_for_heartbeat()
        site.trigger("good", "bad")
        site.wait_for_runs("good", "bad")
        site.wait_for_delivery()
        assert site.sql("SELECT * FROM audit_alembic_version") == [("0001",)]
        emulator.fault, site.mailbox.fault = "wrong password", "server error"
        site.trigger("busy")
        site.wait_for_runs("busy")
        wait_until(lambda: site.mailbox.faults_served, "the mail to be put off")
        site.kill("scheduler")
        no_courier = {"AIRFLOW__AUDIT__EMBEDDED_COURIER": "False"}
        site.start("scheduler", airflow, "scheduler", "--skip-serve-logs", **no_courier)
        site.trigger("good", run_id="unseen")  # its hand-overs wait for the new release
        unseen = "SELECT 1 FROM dag_run WHERE run_id = 'unseen' AND state = 'success'"
        wait_until(lambda: site.sql(unseen), "the run's end")
        before = [(event.seq, event.audit_id) for event in site.events()]
        for name in list(site.processes):
            site.kill(name)
        assert site.mailbox.about("busy") == []
        emulator.fault = site.mailbox.fault = None

        site.up().wait_for_runs("good", ends=2)
        site.audit("flush")
        assert [(event.seq, event.audit_id) for event in site.events()][: len(before)] == before
        assert site.end_of("good", "second").cpu_sec is not None
        oracle.assert_snowflake_matches_airflow(site)
        assert [len(site.mailbox.about(dag_id)) for dag_id in ("bad", "busy")] == [1, 1]
        assert len(site.mailbox.mails) == 2
        site.audit("verify")
        site.audit("status")
