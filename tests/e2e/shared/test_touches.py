"""What a task wrote and touched, and which attempts caused a run."""

import pytest
from harness import VERSION
from harness.site import as_data


def run(site, dag_id, *others):
    site.trigger(dag_id)
    site.wait_for_runs(dag_id, *others)
    site.wait_for_delivery()


def details(site, dag_id, task_id=None):
    return as_data(site.end_of(dag_id, task_id).details)


def test_statements_on_postgres(airflow):
    if airflow.database.kind != "postgres":
        pytest.skip("the tasks need PostgreSQL")
    run(airflow, "on_postgres")
    where = "WHERE dag_id = 'on_postgres' AND phase = 'END'"
    rows = airflow.warehouse.query(f"SELECT * FROM ops.pipeline_audit_log {where}")
    known = {row["task_id"]: row["rows_written"] for row in rows if row["rows_written"] is not None}
    assert (len(rows), known) == (10, {"empty": 0, "own_hook": 5, "recorded": 40})
    assert details(airflow, "on_postgres", "own_hook")["statements"] == [
        {"verb": "INSERT", "rows": 1, "times": 3},
        {"verb": "INSERT", "rows": 2},
        {
            "verb": "SELECT",
            "rows": details(airflow, "on_postgres", "own_hook")["statements"][2]["rows"],
        },
    ]
    many = details(airflow, "on_postgres", "very_many")
    assert (len(many["statements"]), many["cut"]) == (200, ["statements"])
    assert "private value" not in str(rows)
    assert "INTO users" not in str([row["details"] for row in rows])

    causes = {as_data(row["details"])["cause"] for row in rows if row["status"] == "FAILED"}
    assert causes == {
        'UndefinedTable: relation "invoices" does not exist',
        'UniqueViolation: duplicate key value violates unique constraint "users_email_key"',
    }


def test_statements_on_snowflake_and_what_they_cost(airflow):
    run(airflow, "on_snowflake")
    statements = details(airflow, "on_snowflake", "load")["statements"]
    query_ids = [statement.pop("query_id") for statement in statements]
    assert statements == [
        {"verb": "CREATE"},
        {"verb": "INSERT", "rows": 3},
        {"verb": "SELECT", "rows": 3},
    ]
    assert airflow.end_of("on_snowflake", "load").rows_written == 3

    query, history = airflow.warehouse.query, "snowflake.account_usage.query_attribution_history"
    said = airflow.audit("schema", "--apply").stdout
    assert ("usage_viewer" in said, "15 views are ready" in said) == (True, True)
    query("CREATE DATABASE IF NOT EXISTS snowflake")
    query("CREATE SCHEMA snowflake.account_usage")
    columns = "query_id TEXT, root_query_id TEXT, start_time TIMESTAMP_TZ"
    credits = "credits_attributed_compute FLOAT, credits_used_query_acceleration FLOAT"
    query(f"CREATE TABLE {history} ({columns}, {credits})")
    for row in ((query_ids[1], None, 1), ("in a call", query_ids[2], None), ("other", None, 8)):
        query(f"INSERT INTO {history} VALUES (?, ?, '2027-01-02 10:00:00+00:00', 0.25, ?)", *row)
    assert "16 views are ready" in airflow.audit("schema", "--apply").stdout
    (cost,) = query("SELECT * FROM ops.pipeline_costs")
    assert (cost["task_id"], str(cost["day"]), cost["credits"]) == ("load", "2027-01-02", 1.5)


def test_assets_behind_aliases_and_those_of_hooks(airflow):
    run(airflow, "files")
    assert details(airflow, "files", "by_alias") == {"outlets": ["file:///lake/prices.csv"]}
    if VERSION == (3, 0):
        return  # its ObjectStoragePath does not work with today's universal-pathlib
    touched = [f"file://{airflow.home}/touched.csv"]
    assert details(airflow, "files", "by_hook") == {"inlets": touched, "outlets": touched}


def test_a_run_names_and_links_the_attempts_that_caused_it(airflow):
    caused = {"joined": ["left", "right"], "child_a": ["child_a"], "child_b": ["child_b"]}
    run(airflow, "upstream", *caused)
    for dag_id, task_ids in caused.items():
        producers = [airflow.end_of("upstream", task_id) for task_id in task_ids]
        where = f"WHERE dag_id = '{dag_id}' AND phase = 'END'"
        (row,) = airflow.warehouse.query(f"SELECT details FROM ops.pipeline_run_log {where}")
        assert sorted(as_data(row["details"])["caused_by"]) == sorted(
            p.attempt_id for p in producers
        )
        (root,) = [span for span in airflow.spans(dag_id) if not span.parent]
        links = {(link.trace_id.hex(), link.span_id.hex()) for link in root.raw.links}
        assert links == {(producer.trace_id, producer.span_id) for producer in producers}
    assert details(airflow, "upstream") is None
