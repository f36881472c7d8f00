from datetime import UTC, datetime, timedelta

import kit
from kit import DAG, BashOperator, fails, new_dag, passes, task, waits


def check(name):
    if not (kit.HOME / f"gate-{name}").exists():
        raise ConnectionError(f"{name} is down")


def until_mended(task_id, name, **options):
    return task(task_id=task_id, **options)(check)(name)


with DAG("sales_eu", schedule=None, default_args={"owner": "Finance"}, tags=["Tier1", "eu"]):
    until_mended("load", "ledger")

with DAG("shared", schedule=None, default_args={"owner": "Finance"}):
    fails("of_finance"), fails("of_risk", owner="risk, Audit"), fails("of_nobody", owner="airflow")
    BashOperator.partial(task_id="mapped_finance").expand(bash_command=["exit 3"])
    BashOperator.partial(task_id="mapped_risk", owner="risk").expand(bash_command=["exit 4"])

with DAG("slow", schedule=None, dagrun_timeout=timedelta(seconds=1)):
    passes("stuck", owner="risk", pool="none_such")

with new_dag("overtaken"):

    @task
    def work(run_id=None):
        if run_id == "older":
            kit.gate("older")
        elif run_id == "newer":
            raise ValueError("it broke")

    work()

with new_dag("shards"):

    @task
    def shard(number, run_id=None):
        if number and run_id == "r1":
            raise ValueError("it broke")
        if number:
            kit.gate("last_shard")

    shard.expand(number=[0, 1]) >> waits("publish", "publish")

with new_dag("shrinks"):
    passes("stays")
    if not (kit.HOME / "gate-shrink").exists():
        fails("goes")

with new_dag("hushed"):
    fails("breaks")

with new_dag(
    "refilled",
    schedule="@daily",
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    end_date=datetime(2026, 1, 3, tzinfo=UTC),
    catchup=False,
):
    fails("breaks")
