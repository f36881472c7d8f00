"""What the test DAGs import, under one name on every Airflow version."""

import os
import time
from datetime import timedelta
from pathlib import Path

import airflow

VERSION = tuple(int(part) for part in airflow.__version__.split(".")[:2])

if VERSION >= (3, 0):
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.providers.standard.sensors.date_time import DateTimeSensorAsync
    from airflow.sdk import DAG, Asset, BaseOperator, Connection, task, task_group

    get_connection = Connection.get
else:
    from airflow import DAG
    from airflow.datasets import Dataset as Asset
    from airflow.decorators import task, task_group
    from airflow.hooks.base import BaseHook
    from airflow.models import BaseOperator
    from airflow.operators.bash import BashOperator
    from airflow.operators.empty import EmptyOperator
    from airflow.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.sensors.date_time import DateTimeSensorAsync

    get_connection = BaseHook.get_connection

if VERSION >= (3, 2):
    from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
else:
    from airflow.exceptions import AirflowFailException, AirflowSkipException

HOME = Path(os.environ.get("GATES") or os.environ["AIRFLOW_HOME"])
RETRY = {"retries": 1, "retry_delay": timedelta(seconds=3)}


def new_dag(dag_id, email="team@example.com", **options):
    return DAG(dag_id, **{"schedule": None, "default_args": {"email": email}, **options})


def gate(name):
    """Say that this task is here, and wait until the test lets it go on."""
    (HOME / f"at-{name}").write_text(str(os.getpid()))
    deadline = time.monotonic() + 600
    while not (HOME / f"gate-{name}").exists() and time.monotonic() < deadline:
        time.sleep(0.2)


def nothing():
    pass


def passes(task_id, **options):
    return task(task_id=task_id, **options)(nothing)()


def fails(task_id, message="it broke", **options):
    def body():
        raise ValueError(message)

    return task(task_id=task_id, **options)(body)()


def waits(task_id, name, then_fail=False, **options):
    def body():
        gate(name)
        if then_fail:
            raise ValueError(f"it broke after {name}")

    return task(task_id=task_id, **options)(body)()
