import kit
from kit import RETRY, BashOperator, fails, new_dag, passes, task, waits

with new_dag("forty"):

    @task
    def shard(number):
        raise ConnectionError(f"shard {number} at 10.0.0.{number} is down")

    shard.expand(number=list(range(40))) >> passes("publish")

with new_dag("audiences", email=None):
    fails("of_ann", email='"Example, Ann" <Ann@Example.com>; both@example.com')
    fails("of_ben", email=["ben@example.com", " BOTH@example.com"])
    fails("silent", email="silent@example.com", email_on_failure=False)
    fails("retry_only", email="retry@example.com", email_on_failure=False, **RETRY)
    fails("templated", email="{{ 'templated' }}@example.com")

with new_dag("green"):
    fails("optional") >> passes("leaf", trigger_rule="all_done")

with new_dag("again"):
    fails("breaks")

for name in ("to_replay", "to_dismiss"):
    with new_dag(name, email=["gone@example.com", "team@example.com"]):
        fails("breaks")

with new_dag("site_policy", email=None):
    fails("breaks")

with new_dag("tmp_excluded"):
    fails("breaks")

with new_dag("long_run"):
    fails("early"), waits("late", "long_run", then_fail=True), waits("last", "long_run_end")

with new_dag("long_quiet"):
    fails("early"), waits("late", "long_quiet")

with new_dag("big_log"):

    @task
    def chatty():
        kit.gate("big_log")
        raise ValueError("it broke at the end")

    chatty()

with new_dag("bash"):
    BashOperator.partial(task_id="exits").expand(bash_command=["exit 3"])

with new_dag("at_run_time"):

    def setting(**values):
        def change(context):  # on Airflow 3.0, context["task"] is not the one that runs
            vars(context["ti"].task if kit.VERSION == (3, 0) else context["task"]).update(values)

        return change

    def breaks(task_id, **options):
        BashOperator(task_id=task_id, bash_command="exit 1", **options)

    # Airflow 2 mails before it calls a failure callback.
    callback = "on_failure_callback" if kit.VERSION >= (3, 0) else "on_execute_callback"
    breaks("rerouted", **{callback: setting(email=["owner@example.com"])})
    breaks("hushed", **{callback: setting(email_on_failure=False)})
    breaks("adopted", email=None, **{callback: setting(email="adopter@example.com")})
    breaks("untouched")

    @task
    def in_code(ti=None):
        ti.task.email = "Coder <coder@example.com>"
        raise ValueError("it broke")

    in_code()
