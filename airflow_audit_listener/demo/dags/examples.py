"""Two ordinary DAGs. They know nothing of the plugin."""

from datetime import timedelta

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


sales_etl()
regional_export()
