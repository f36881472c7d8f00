from datetime import UTC, datetime

from kit import RETRY, DateTimeSensorAsync, fails, new_dag, passes, task, waits

with new_dag("successful"):
    passes("extract") >> waits("transform", "successful") >> passes("load")

with new_dag("retried"):

    @task(**RETRY)
    def wobbly(ti=None):
        if ti.try_number == 1:
            raise TimeoutError("no answer")

    wobbly() >> passes("after")

with new_dag("mapped"):

    @task
    def numbers():
        return [1, 2, 3]

    @task
    def double(number):
        return 2 * number

    double.expand(number=numbers()) >> passes("total")

with new_dag("failed"):

    @task
    def load_orders():
        print("about to load the orders")
        raise ConnectionError("warehouse <b>down</b>")

    passes("prepare") >> [load_orders(), fails("load_refunds", **RETRY)] >> passes("report")

with new_dag("ends_from_trigger"):
    long_ago = datetime(2020, 1, 1, tzinfo=UTC)
    DateTimeSensorAsync(task_id="wait", target_time=long_ago.isoformat(), end_from_trigger=True)
