"""A plugin that times workers' slots, task processes from fork to exit, and listeners' hooks."""

import atexit
import json
import os
import resource
import sys
import time

from airflow.plugins_manager import AirflowPlugin
from pluggy import HookimplMarker

hookimpl = HookimplMarker("airflow")


def note(kind, *values):
    with open(f"{os.environ['AIRFLOW_HOME']}/probe-{kind}", "a") as notes:
        print(json.dumps(values), file=notes)


def forked():
    # Not a global of this module, which Airflow runs again in the task.
    sys.forked_at = time.perf_counter()


def at_exit():
    both = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    cpu = sum(usage.ru_utime + usage.ru_stime for usage in both)
    peak = max(usage.ru_maxrss for usage in both)
    note("tasks", 1000 * (time.perf_counter() - sys.forked_at), 1000 * cpu, peak / 1024)


@hookimpl
def on_starting(component):
    if type(component).__name__ == "TaskRunnerMarker":
        atexit.register(at_exit)  # the first to be registered, so the last to run


def timed(kind):
    @hookimpl(wrapper=True)
    def hook():
        wall, cpu = time.perf_counter(), time.thread_time()
        result = yield
        note(kind, 1000 * (time.perf_counter() - wall), 1000 * (time.thread_time() - cpu))
        return result

    return hook


on_dag_run_running, on_dag_run_success = timed("run-hooks"), timed("run-hooks")
on_task_instance_running, on_task_instance_success = timed("start-hook"), timed("end-hook")


def holding_a_slot(*args, **options):
    began = time.perf_counter()
    try:
        return supervise_task(*args, **options)
    finally:
        note("slot", 1000 * (time.perf_counter() - began))


if sys.argv[1:2] == ["scheduler"] and not hasattr(sys, "forked_at"):
    from airflow.sdk.execution_time import supervisor

    supervise_task, supervisor.supervise_task = supervisor.supervise_task, holding_a_slot
os.register_at_fork(after_in_child=forked)


class Probe(AirflowPlugin):
    name = "probe"
    listeners = (sys.modules[__name__],)
