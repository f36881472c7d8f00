"""How Airflow finds us."""

from typing import Any

from airflow.plugins_manager import AirflowPlugin

__all__ = ["AirflowPlugin", "listeners", "policies", "register_policy"]


def listeners() -> list[Any]:
    from airflow.listeners.listener import get_listener_manager

    return list(get_listener_manager().pm.get_plugins())


def _policy_manager() -> Any:
    from airflow import settings

    if hasattr(settings, "get_policy_plugin_manager"):
        return settings.get_policy_plugin_manager()
    return settings.POLICY_PLUGIN_MANAGER


def policies() -> list[Any]:
    return list(_policy_manager().get_plugins())


def register_policy(policy: object) -> None:
    if policy not in policies():
        _policy_manager().register(policy)
