"""Prints the median milliseconds to parse 1,000 tasks without our policy, and with it."""

import gc
import statistics
import tempfile
import time
import warnings

from airflow import settings
from airflow.dag_processing.dagbag import DagBag

from airflow_audit_listener import policy

SOURCE = """
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, chain
with DAG("wide", default_args={"email": ["team@example.com"]}):
    chain(*(BashOperator(task_id=f"task_{number}", bash_command="true") for number in range(1000)))
"""

warnings.simplefilter("ignore")
manager = settings.get_policy_plugin_manager()
times = {False: [], True: []}
with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
    print(SOURCE, file=file, flush=True)
    for with_policy in 41 * [False, True]:
        manager.register(policy) if with_policy else manager.unregister(policy)
        gc.collect()
        started = time.process_time()
        assert DagBag(file.name).dags
        times[with_policy].append(1000 * (time.process_time() - started))
print(*(statistics.median(taken[1:]) for taken in times.values()))
