from kit import fails, new_dag, passes, waits

for name in ("mark_running", "mark_run", "clear_running", "delete_running"):
    with new_dag(name):
        waits("waits", name) >> passes("after")

for name in ("mark_finished", "reuse_id"):
    with new_dag(name):
        passes("passes")

with new_dag("clear_finished"):
    fails("breaks")
