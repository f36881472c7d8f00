"""Ordinary DAGs. They know nothing of the plugin."""

import sqlite3
import time
from datetime import UTC, datetime, timedelta

from airflow.providers.common.sql.hooks.sql import DbApiHook

try:
    from airflow.sdk import Variable, dag, task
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


def insert_rows(count):
    Warehouse("warehouse").run(
        [
            "CREATE TABLE loaded (id)",
            f"INSERT INTO loaded SELECT value FROM json_each('{list(range(count))}')",
        ]
    )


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
        insert_rows(0 if is_latest else 4100 + 17 * data_interval_end.day)

    load()


RELEASE = 0  # `demo --serve` raises it twice, to give the pages a history
START = TODAY - timedelta(weeks=15)


@dag(
    schedule=timedelta(weeks=1),
    start_date=START,
    end_date=None if RELEASE > 1 else START + timedelta(weeks=12),
    catchup=True,
    max_active_runs=1,
    tags=["partners"],
    default_args=ON_CALL | {"owner": "partnerships"},
)
def partner_orders():
    @task(retries=1, retry_delay=timedelta(seconds=1))
    def extract(data_interval_end=None, ti=None):
        week = (data_interval_end - START).days // 7
        time.sleep(4 if week == 8 else 0.5)
        if week == 5 or (week == 10 and ti.try_number == 1):
            raise TimeoutError("the partner's API did not answer within 30 s")
        return week

    @task
    def load(week):
        insert_rows(900 if week == 11 else 5200 + 60 * week + 150 * (week % 3))

    @task
    def convert_prices():
        rates = {"EUR": 1.08, "GBP": 1.27}
        return rates[Variable.get("partner_currency")]

    loaded = load(extract())
    if RELEASE > 1:
        loaded >> convert_prices()


sales_etl()
regional_export()
weekly_invoices()
if RELEASE:
    partner_orders()
