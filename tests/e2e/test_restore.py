"""A restore of Airflow's database takes the journal back too."""

import subprocess

import pytest
from harness.databases import find_program

pytestmark = pytest.mark.breadth


@pytest.fixture(params=["merge", "streaming"])
def site(new_site, request):
    apart = {"AIRFLOW__AUDIT__EMBEDDED_COURIER": "False"}
    with new_site("interrupted", ingest=request.param, **apart) as site:
        site.up().audit("flush")
        yield site


@pytest.mark.one_version
def test_after_a_restore_snowflake_has_both_executions(site):
    if site.database.kind != "postgres":
        pytest.skip("needs pg_dump")

    def postgres(program, *args, **options):
        url = site.database_url.replace("+psycopg2", "")
        command = [find_program(program), "--dbname", url, *args]
        return subprocess.run(command, capture_output=True, check=True, **options).stdout

    def finish():
        site.sql("UPDATE slot_pool SET slots = 1 WHERE pool = 'gate'")
        site.wait_for_runs("restored")
        site.wait_for_delivery()

    site.api("POST", "/pools", {"name": "gate", "slots": 0})
    site.start_courier()
    site.trigger("restored")
    site.wait_for_story("restored", "first", "1 SUCCESS")
    dump = postgres("pg_dump", "--format=custom")
    finish()
    site.stop_courier()
    site.kill("scheduler")
    site.kill("api")
    postgres("pg_restore", "--clean", input=dump)
    site.sql("UPDATE audit_lease SET holder = NULL")
    (site.home / "restored").touch()
    site.start_core()
    site.start_courier()
    finish()

    site.audit("schema", "--apply")
    where = "WHERE dag_id = 'restored' ORDER BY event_time"
    attempts = site.warehouse.query(f"SELECT task_id, status FROM ops.pipeline_attempts {where}")
    told = [tuple(row.values()) for row in attempts]
    assert told == [("first", "SUCCESS"), ("last", "SUCCESS"), ("last", "FAILED")]
    runs = site.warehouse.query(f"SELECT status FROM ops.pipeline_run_events {where}")
    assert [row["status"] for row in runs] == ["RUNNING", "SUCCESS", "FAILED"]
    (lost,) = {row["difference"] for row in site.audit_json("verify")}
    assert lost == "inserted in Snowflake"  # their seals went with the restore
    site.audit("verify", "--accept", "restored from a backup")
    assert site.audit_json("verify") == []
