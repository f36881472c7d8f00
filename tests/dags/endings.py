"""Every way for an attempt to end that needs no one's hand."""

import os
import signal
import sys
import time
from datetime import UTC, datetime, timedelta

import kit
from deferring import Defers, StartsInTrigger
from kit import RETRY, VERSION, BashOperator, EmptyOperator, fails, new_dag, passes, task, waits

from airflow_audit_listener import record

with new_dag("exits"):

    @task
    def sigkill():
        os.kill(os.getpid(), signal.SIGKILL)

    @task(**RETRY)
    def sigkill_once(ti=None):
        if ti.try_number == 1:
            os.kill(os.getpid(), signal.SIGKILL)

    @task
    def hard_exit():
        os._exit(1)

    @task
    def system_exit():
        sys.exit(1)

    @task(execution_timeout=timedelta(seconds=1))
    def too_slow():
        time.sleep(60)

    @task(retries=3)
    def gives_up():
        raise kit.AirflowFailException("no point in retrying")

    sigkill(), sigkill_once(), hard_exit(), system_exit(), too_slow(), gives_up()
    BashOperator(task_id="bad_template", bash_command="{{ no_such.thing }}")

with new_dag("skips"):

    @task
    def skips_itself():
        raise kit.AirflowSkipException("nothing to do")

    @task.branch
    def branch():
        return "taken"

    @task.short_circuit
    def short_circuit():
        return False

    @task
    def no_items():
        return []

    @task
    def each(item):
        pass

    skips_itself() >> passes("after_skip")
    branch() >> [passes("taken"), passes("not_taken")]
    short_circuit() >> passes("cut_off")
    each.expand(item=no_items())
    fails("breaks") >> passes("upstream_failed")
    EmptyOperator(task_id="empty")

with new_dag("deferrals"):
    Defers(task_id="twice", how="resume", times=2)
    Defers(task_id="times_out", how="never")
    Defers(task_id="trigger_raises", how="raise")
    Defers(task_id="trigger_succeeds", how="succeed")
    Defers(task_id="trigger_fails", how="fail")
    StartsInTrigger(task_id="starts_in_trigger")

    @task.sensor(mode="reschedule", poke_interval=10)
    def pokes():
        with (kit.HOME / "pokes").open("a") as count:
            count.write(f"{time.time()}\n")
        number = len((kit.HOME / "pokes").read_text().split())
        record(**{"first": True} if number == 1 else {"poke": number})
        return number == 3

    pokes()

with new_dag("setup_teardown"):
    create, drop = passes("create"), passes("drop")
    create >> fails("work") >> drop.as_teardown(setups=create)

with new_dag("times_out", dagrun_timeout=timedelta(seconds=15)):
    waits("slow", "times_out", email="slow@example.com") >> passes("never")
    passes("quick", email="quick@example.com")

with new_dag("stops_fast", **{"fail_fast" if VERSION >= (3, 0) else "fail_stop": True}):
    waits("bystander", "bystander")
    waits("breaks", "stops_fast", then_fail=True)

raw, orders = kit.Asset("s3://lake/raw"), kit.Asset("s3://lake/orders")
with new_dag("source"):  # Airflow 3.0 deactivates an asset that is only an inlet
    passes("fetch", outlets=[raw])

with new_dag("producer"):
    passes("write", inlets=[raw], outlets=[orders])
    kit.TriggerDagRunOperator(task_id="starts_another", trigger_dag_id="started")

with new_dag("consumer", schedule=[orders], start_date=datetime(2020, 1, 1, tzinfo=UTC)):
    passes("read")

with new_dag("started"):
    passes("only")

window = {"start_date": datetime(2024, 1, 1, tzinfo=UTC), "catchup": False}
with new_dag("daily", schedule="@daily", end_date=datetime(2024, 1, 5, tzinfo=UTC), **window):
    passes("only")

if VERSION >= (3, 4):
    with new_dag("loops"):

        @kit.task_group
        def body():
            passes("step")

        body.loop(max_iterations=2)

if VERSION >= (3, 1):
    from airflow.providers.standard.operators.hitl import ApprovalOperator

    with new_dag("approval"):
        ApprovalOperator(task_id="approve", subject="Go on?")
