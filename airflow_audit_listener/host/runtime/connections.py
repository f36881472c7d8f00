"""Airflow's connections, from any secrets backend."""

from typing import Any

from ..config import AIRFLOW


def find(conn_id: str) -> Any:
    """None if there is none of that id."""
    if AIRFLOW.has_sdk_hooks:
        from airflow.sdk import BaseHook
    else:
        from airflow.hooks.base import BaseHook
    try:
        return BaseHook.get_connection(conn_id)
    except Exception as error:
        if type(error).__name__ == "AirflowNotFoundException":  # its module differs by version
            return None
        raise
