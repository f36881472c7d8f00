import os

from airflow.sdk import DAG, task

VARIANT = os.environ.get("VARIANT")


def insert_row(context):
    from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook

    insert = "INSERT INTO callbacks VALUES (%s)"
    SnowflakeHook("warehouse").run(insert, autocommit=True, parameters=[context["ti"].task_id])


def nothing(number, **context):
    pass


options = {}
if VARIANT == "callbacks":
    options = {"on_execute_callback": insert_row, "on_success_callback": insert_row}
elif VARIANT == "airflow-otel":
    from airflow_otel import instrument_task

    nothing = instrument_task(nothing)

for size in (12, 500):
    with DAG(f"no_ops_{size}", max_active_tasks=64):
        task(nothing, **options).expand(number=list(range(size)))

with DAG("many_runs", max_active_runs=200, max_active_tasks=200):

    @task.sensor(mode="reschedule", poke_interval=60)
    def waits():
        return os.path.exists(f"{os.environ['AIRFLOW_HOME']}/gate-many_runs")

    waits()

with DAG("one_failure", default_args={"email": "team@example.com"}):

    @task
    def breaks():
        raise ValueError("it broke")

    breaks()
