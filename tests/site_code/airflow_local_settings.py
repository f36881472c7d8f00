"""A site's own cluster policy."""

import os
import sys

import airflow

__all__ = ["task_policy"]


def task_policy(task):
    if task.dag_id == "site_policy":
        task.email = ["Set.By.Policy@example.com"]


if os.environ.get("PRETEND_NEWER_AIRFLOW"):
    airflow.__version__ = "3.99.0"
    if "airflow_audit_listener.courier.main" in sys.orig_argv:
        sys.modules["airflow.models.xcom"] = None  # as if the module had moved
