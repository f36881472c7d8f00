from kit import RETRY, Asset, fails, new_dag, passes, task, waits

from airflow_audit_listener import record

LONG = "x" * 250
orders = Asset("s3://lake/orders")

with new_dag("bad", tags=["Finance"]):
    fails("breaks", "it <img src=x onerror=alert(1)> broke", owner="ledger") >> passes("blocked")

with new_dag("marked"):
    fails("breaks", "it <img src=x onerror=alert(1)> broke")

with new_dag("rerun"):
    waits("waits", "rerun")

with new_dag("cut_short"):
    waits("by_name", "cut_short_by_name"), waits("in_bulk", "cut_short_in_bulk")

with new_dag(LONG[:230]):  # FAB stores it with a prefix
    fails(LONG, "y" * 900)

with new_dag("feeder"):

    @task(outlets=[orders])
    def load():
        record(rows=4321)

    load()

with new_dag("busy", schedule=[orders]):

    @task(**RETRY)
    def work(number, ti=None):
        if number == 0 or (number == 1 and ti.try_number == 1):
            raise ValueError(f"number {number} broke on try {ti.try_number}")

    passes("first") >> work.expand(number=[0, 1, 2]) >> passes("last")
