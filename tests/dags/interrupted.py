from kit import HOME, BashOperator, fails, new_dag, passes, task, waits

for name in ("bad", "pii_orders"):
    with new_dag(name):
        fails("breaks")

with new_dag("in_bash"):
    BashOperator(task_id="breaks", bash_command="no-such-tool")

with new_dag("renamed"):
    waits("waits", "renamed") >> passes("after")

with new_dag("restored"):

    @task(pool="gate")
    def last():
        if (HOME / "restored").exists():
            raise ValueError("it broke this time")

    passes("first") >> last()
