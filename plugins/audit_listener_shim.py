"""For sites that load plugins from a folder. Beside the installed entry point it does nothing."""

from importlib.metadata import entry_points

# Airflow records a second plugin of the same name as an import error.
if not entry_points(group="airflow.plugins", name="airflow_audit_listener"):
    from airflow_audit_listener import policy
    from airflow_audit_listener.host.plugins import register_policy
    from airflow_audit_listener.plugin import AuditPlugin  # noqa: F401

    register_policy(policy)
