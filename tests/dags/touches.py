"""Tasks that read and write, and DAGs that start others."""

from datetime import UTC, datetime

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from kit import HOME, VERSION, Asset, TriggerDagRunOperator, new_dag, passes, task

from airflow_audit_listener import record

if VERSION >= (3, 0):
    from airflow.sdk import AssetAlias, ObjectStoragePath
else:
    from airflow.datasets import DatasetAlias as AssetAlias
    from airflow.io.path import ObjectStoragePath


def postgres():
    from airflow.providers.postgres.hooks.postgres import PostgresHook

    return PostgresHook("pg")


def sql(task_id, *statements, conn_id="pg"):
    return SQLExecuteQueryOperator(task_id=task_id, conn_id=conn_id, sql=list(statements))


with new_dag("on_postgres"):

    @task
    def own_hook():
        hook = postgres()
        for _ in range(3):
            hook.run("INSERT INTO users VALUES (NULL, %s)", parameters=["private value"])
        hook.insert_rows("users", [(None, "a"), (None, "b")])
        hook.get_records("SELECT * FROM users")

    @task
    def recorded():
        postgres().run("INSERT INTO users VALUES (NULL, 'c')")
        record(rows=40)

    @task
    def very_many():
        postgres().run([f"INSERT INTO users VALUES (NULL, '{n}')" for n in range(250)])

    twice = "INSERT INTO users VALUES ('{0}', 'a'), ('{0}', 'b')"
    sql("create", "CREATE TABLE users (email TEXT UNIQUE, note TEXT)") >> [
        sql(
            "empty",
            "DELETE FROM users WHERE FALSE",
            "INSERT INTO users SELECT * FROM users LIMIT 0",
        ),
        sql("reads", "SELECT generate_series(1, 9)"),
        sql("no_table_1", "SELECT * FROM invoices"),
        sql("no_table_2", "INSERT INTO users VALUES (NULL, 'x')", "DELETE FROM invoices"),
        sql("double_1", twice.format("ann@example.com")),
        sql("double_2", twice.format("ben@example.com")),
        *(own_hook(), recorded(), very_many()),
    ]

with new_dag("on_snowflake"):
    load = ("CREATE TABLE sales (a INT)", "INSERT INTO sales VALUES (1), (2), (3)")
    sql("load", *load, "SELECT * FROM sales", conn_id="warehouse")

with new_dag("files"):
    prices, alias = Asset("file:///lake/prices.csv"), AssetAlias("price-files")

    @task(outlets=[alias])
    def by_alias(outlet_events=None):
        outlet_events[alias].add(prices)

    @task
    def by_hook():
        path = ObjectStoragePath(f"file://{HOME}/touched.csv")
        with path.open("w") as file:
            file.write("a")
        with path.open() as file:
            file.read()

    by_alias(), by_hook()

left, right = Asset("s3://lake/left"), Asset("s3://lake/right")
with new_dag("upstream"):
    passes("left", outlets=[left]), passes("right", outlets=[right])
    for name in ("child_a", "child_b"):  # both get the same run id
        TriggerDagRunOperator(
            task_id=name,
            trigger_dag_id=name,
            trigger_run_id="from_{{ run_id }}",
            wait_for_completion=name == "child_b",
            poke_interval=1,
        )

with new_dag("joined", schedule=[left, right], start_date=datetime(2020, 1, 1, tzinfo=UTC)):
    passes("reads")

for name in ("child_a", "child_b"):
    with new_dag(name):
        passes("works")
