from datetime import UTC, datetime

from kit import HOME, VERSION, fails, new_dag, passes

with new_dag("changed"):
    fails("breaks", owner="ana")
    passes("passes", owner="ben")
    if (HOME / "second-version").exists():
        passes("added")

with new_dag("toggled"):
    passes("passes")

period = {
    "start_date": datetime(2024, 1, 1, tzinfo=UTC),
    "end_date": datetime(2024, 1, 2, tzinfo=UTC),
}
with new_dag("backfilled", schedule="@daily", catchup=False, **period):
    passes("passes")

if VERSION >= (3, 1):
    from airflow.providers.standard.operators.hitl import ApprovalOperator

    with new_dag("approved"):
        ApprovalOperator(task_id="sign_off", subject="Go on?")
