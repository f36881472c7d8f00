"""An upgrade of Airflow under an existing journal."""

import os
from pathlib import Path

import pytest
from harness import oracle

from airflow_audit_listener.demo.sandbox import wait_until


@pytest.mark.upgrade
def test_nothing_is_lost_or_doubled(new_site):
    older = Path(os.environ["OLDER_AIRFLOW"], "bin")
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
