"""Prints how Airflow has loaded the plugin. With --uninstalled, its entry points are hidden."""

import json
import sys
from importlib import import_module
from importlib.util import find_spec

for name in filter(find_spec, ("importlib.metadata", "importlib_metadata")):
    metadata = import_module(name)

    def entry_points(dist, real=metadata.Distribution.entry_points.fget):
        hidden = "--uninstalled" in sys.argv and dist.name == "airflow-audit-listener"
        return type(real(dist))() if hidden else real(dist)

    metadata.Distribution.entry_points = property(entry_points)

manager = import_module("airflow.plugins_manager")
host = import_module("airflow_audit_listener.host.plugins")
listeners = host.listeners()
if hasattr(manager, "_get_plugins"):
    plugins, errors = manager._get_plugins()
else:
    plugins, errors = manager.plugins, manager.import_errors


def count(loaded, name):
    return loaded.count(sys.modules.get(f"airflow_audit_listener.{name}"))


found = {
    "sources": [type(one.source).__name__ for one in plugins if "audit" in one.name],
    "errors": [name for name in errors if "audit" in name],
    "listener": count(listeners, "listener"),
    "policy": count(host.policies(), "policy"),
}
print(json.dumps(found))
