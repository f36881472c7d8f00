from kit import fails, new_dag, passes, task_group, waits

for name in ("mark_running", "mark_run", "clear_running", "delete_running"):
    with new_dag(name):
        waits("waits", name) >> passes("after")

for name in ("mark_finished", "reuse_id"):
    with new_dag(name):
        passes("passes")

with new_dag("clear_finished"):
    fails("breaks")

for name in ("remarked", "in_bulk", "cursed"):
    with new_dag(name):
        fails("breaks")

with new_dag("swept_along"):
    passes("first") >> passes("second")

with new_dag("grouped"):

    @task_group
    def group():
        waits("inside", "grouped")

    group() >> passes("after")
