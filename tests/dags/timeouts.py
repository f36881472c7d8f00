from kit import new_dag, passes, waits

with new_dag("stuck_in_queue"):
    passes("lost", queue="nowhere")

with new_dag("silent_worker"):
    waits("frozen", "frozen")
