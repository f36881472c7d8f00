"""Three ordinary DAGs. They know nothing of the plugin."""

import sqlite3
from datetime import UTC, datetime, timedelta

from airflow.providers.common.sql.hooks.sql import DbApiHook

try:
    from airflow.sdk import dag, task
except ImportError:  # Airflow 2
    from airflow.decorators import dag, task

ON_CALL = {"email": ["on-call@example.com"]}


@dag(schedule=None, default_args=ON_CALL)
def sales_etl():
    @task
    def extract():
        return [120, 80, 310]

    @task(retries=1, retry_delay=timedelta(seconds=1))
    def transform(orders, ti=None):
        if ti.try_number == 1:
            raise TimeoutError("the exchange-rate service did not answer within 30 s")
        return sum(orders)

    @task
    def load(total):
        print(f"Loaded a total of {total}")

    load(transform(extract()))


@dag(schedule=None, default_args=ON_CALL)
def regional_export():
    @task
    def list_regions():
        return list(range(1, 9))

    @task
    def export(region):
        print(f"Exporting the orders of region {region}")
        if region > 2:
            raise ConnectionRefusedError(f"shard-{region}.example.com:5432 refused the connection")

    @task
    def publish_report():
        print("Published")

    export.expand(region=list_regions()) >> publish_report()


class Warehouse(DbApiHook):
    conn_name_attr = "conn_id"

    def get_conn(self):
        return sqlite3.connect(":memory:")


TODAY = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)


# It catches up with six weeks. The latest load finds no invoices, and succeeds.
@dag(
    schedule=timedelta(weeks=1),
    start_date=TODAY - timedelta(weeks=6),
    catchup=True,
    max_active_runs=1,
    default_args=ON_CALL,
)
def weekly_invoices():
    @task
    def load(data_interval_end=None):
        is_latest = data_interval_end > TODAY - timedelta(days=3)
        count = 0 if is_latest else 4100 + 17 * data_interval_end.day
        Warehouse("warehouse").run(
            [
                "CREATE TABLE invoices (id)",
                f"INSERT INTO invoices SELECT value FROM json_each('{list(range(count))}')",
            ]
        )

    load()


sales_etl()
regional_export()
weekly_invoices()
