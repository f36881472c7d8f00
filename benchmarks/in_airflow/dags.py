import os
import sqlite3

from airflow.sdk import DAG, task
from opentelemetry import trace

VARIANT = os.environ.get("VARIANT")


def insert_row(context):
    from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook

    insert = "INSERT INTO callbacks VALUES (%s)"
    SnowflakeHook("warehouse").run(insert, autocommit=True, parameters=[context["ti"].task_id])


def nothing(number, **context):
    pass


def make_span(number, **context):
    trace.get_tracer("work").start_span("step").end()


options = {}
if VARIANT == "callbacks":
    options = {"on_execute_callback": insert_row, "on_success_callback": insert_row}
elif VARIANT == "own-span":
    nothing = make_span
elif VARIANT == "airflow-otel":
    from airflow_otel import instrument_task

    nothing = instrument_task(nothing)

for dag_id, size in (("no_ops", 24), ("no_ops_500", 500)):
    with DAG(dag_id, max_active_tasks=64):
        task(nothing, task_id="work", **options).expand(number=list(range(size)))

with DAG("many_runs", max_active_runs=200, max_active_tasks=200):
    task(nothing, task_id="first")(1) >> task(nothing, task_id="held", pool="gate")(2)

with DAG("one_failure", default_args={"email": "team@example.com"}):

    @task
    def breaks():
        raise ValueError("it broke")

    breaks()

with DAG("statements"):

    def run_sql(number, count, distinct):
        from airflow.providers.common.sql.hooks.sql import DbApiHook

        class InMemory(DbApiHook):
            conn_name_attr = "conn_id"

            def get_conn(self):
                return sqlite3.connect(":memory:")

        inserts = [f"INSERT INTO t VALUES ({n if distinct else 0})" for n in range(count)]
        InMemory("warehouse").run(["CREATE TABLE t (a INT)", *inserts])

    for count, kind in ((10, "distinct"), (10_000, "distinct"), (10_000, "equal")):
        work = task(run_sql, task_id=f"{count}_{kind}").partial(
            count=count, distinct=kind == "distinct"
        )
        work.expand(number=list(range(6)))
