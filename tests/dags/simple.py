from kit import RETRY, fails, new_dag, passes, task, waits

with new_dag("good"):
    passes("first") >> passes("second")

with new_dag("bad"):
    fails("breaks") >> passes("blocked")

with new_dag("gated"):
    waits("waits", "gated") >> fails("breaks")

with new_dag("busy"):

    @task(**RETRY)
    def work(number, ti=None):
        if number == 0 or (number == 1 and ti.try_number == 1):
            raise ValueError(f"number {number} broke")

    passes("first") >> work.expand(number=[0, 1, 2, 3]) >> passes("last")
