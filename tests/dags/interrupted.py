from kit import HOME, fails, new_dag, passes, task, waits

for name in ("bad", "pii_orders"):
    with new_dag(name):
        fails("breaks")

with new_dag("renamed"):
    waits("waits", "renamed") >> passes("after")

with new_dag("restored"):

    @task(pool="gate")
    def last():
        if (HOME / "restored").exists():
            raise ValueError("it broke this time")

    passes("first") >> last()
