"""Changes from the command line and in forms, in an outage, and a git bundle's commits."""

import json

import pytest
from cryptography.fernet import Fernet
from harness import VERSION

pytestmark = pytest.mark.breadth


def told(site):
    changes = sorted(site.changes(), key=lambda change: change.event_time)
    return [(one.action, one.target, one.actor) for one in changes if one.action != "dag_version"]


def test_commands_are_recorded_also_in_an_outage_and_outlive_db_clean(new_site):
    env = {"AIRFLOW__AUDIT__EXCLUDE_DAGS": "backfilled", "USER": "carol", "LOGNAME": "carol"}
    with new_site("changed", **env) as site:
        site.prepare()
        site.run("airflow", "variables", "set", "from_before", "1")
        site.audit("flush")
        assert site.changes() == []
        for command in (
            "dags pause toggled",
            "dags unpause toggled",
            "dags pause backfilled",
            "variables set region north",
            "variables set from_before 1",
            "variables delete region",
            "connections add lake --conn-uri ftp://me:a-password@files",
            "pools set narrow 1 words",
            "pools delete never",
            "dags trigger changed -r r1",
            "dags delete toggled --yes",
            "dags reserialize",
        ):
            site.run("airflow", *command.split(), check="never" not in command)
        site.sql("UPDATE slot_pool SET slots = 7 WHERE pool = 'default_pool'")
        site.audit("flush")
        expected = [
            ("pause", "toggled", "carol"),
            ("unpause", "toggled", "carol"),
            ("create_variable", "region", "carol"),
            ("delete_variable", "region", "carol"),
            ("create_connection", "lake", "carol"),
            ("create_pool", "narrow", "carol"),
            ("trigger", "r1", "carol"),
            ("delete_dag", "toggled", "carol"),
            ("update_pool", "default_pool", None),
        ]
        assert told(site) == expected

        if old_key := site.env["AIRFLOW__CORE__FERNET_KEY"]:
            new_key = Fernet.generate_key().decode()
            site.env["AIRFLOW__CORE__FERNET_KEY"] = f"{new_key},{old_key}"
            site.audit("flush")
            site.run("airflow", "rotate-fernet-key")
            site.audit("flush")
            site.env["AIRFLOW__CORE__FERNET_KEY"] = new_key
        when = ("--clean-before-timestamp", "2037-01-01")
        site.run("airflow", "db", "clean", *when, "--yes", "--tables", "log")
        site.audit("flush")
        assert told(site) == expected
        rows = site.warehouse.query("SELECT * FROM ops.pipeline_change_log")
        assert (len(rows), "a-password" in str(rows)) == (len(site.changes()), False)


@pytest.mark.skipif(VERSION >= (3, 0), reason="these are Airflow 2's forms")
def test_the_forms_of_airflow_2(new_site):
    with new_site("changed") as site:
        site.up().audit("flush")
        site.submit_form("/paused?is_paused=false&dag_id=toggled")
        site.submit_form("/variable/add", key="region", val="north")
        site.trigger_in_ui("changed", "r1")
        site.wait_for_runs("changed")
        ((variable,),) = site.sql("SELECT id FROM variable WHERE key = 'region'")
        site.submit_form(f"/variable/delete/{variable}")
        ((run,),) = site.sql("SELECT id FROM dag_run WHERE run_id = 'r1'")
        site.submit_form("/dagrun/action_post", action="muldelete", rowid=run)
        site.run(
            "airflow", "dags", "backfill", "backfilled", "-s", "2024-01-01", "-e", "2024-01-01"
        )
        site.audit("flush")
        assert [one[:2] for one in told(site)] == [
            ("pause", "toggled"),
            ("create_variable", "region"),
            ("trigger", "r1"),
            ("delete_variable", "region"),
            ("delete_run", "r1"),
            ("backfill", "backfilled"),
        ]
        assert {one[2] for one in told(site)[:-1]} == {"alice"}


@pytest.mark.skipif(VERSION < (3, 1), reason="it needs a clear onto the latest version")
def test_each_attempt_has_its_own_commit(new_site):
    with new_site("changed") as site:

        def commit():
            git = ("git", "-C", "dags", "-c", "user.name=test", "-c", "user.email=t@example.com")
            for words in ("init -b main", "add .", "commit -m change"):
                site.run(*git, *words.split())
            return site.run(*git, "rev-parse", "HEAD").stdout.strip()

        bundle = {"classpath": "airflow.providers.git.bundles.git.GitDagBundle", "name": "repo"}
        bundle["kwargs"] = {"tracking_ref": "main", "git_conn_id": "repo"}
        site.env |= {
            "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps([bundle]),
            "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH": str(site.home / "bundles"),
            "AIRFLOW_CONN_REPO": json.dumps({"conn_type": "git", "host": str(site.home / "dags")}),
        }
        first = commit()
        site.up().trigger("changed")
        site.wait_for_runs("changed")
        (site.home / "dags" / "notes.txt").write_text("the DAG itself is as it was")
        second = commit()
        site.run(
            "airflow", "dags", "reserialize", AIRFLOW__CORE__MIN_SERIALIZED_DAG_UPDATE_INTERVAL="0"
        )
        site.clear("changed", "passes", run_on_latest_version=True)
        site.wait_for_runs("changed", ends=2)
        ends = [site.end_of("changed", "passes", number) for number in (1, 2)]
        assert [(e.bundle_name, e.bundle_version) for e in ends] == [
            ("repo", first),
            ("repo", second),
        ]
