"""The `airflow.plugins` entry point."""

from typing import Any, ClassVar

from . import listener
from .host import config
from .host.plugins import AirflowPlugin
from .host.runtime import lineage, links

_ENABLED = config.settings().enabled
_PAGES = {
    "nav": ("Incidents", links.INCIDENTS),
    "dag": ("Trends", links.TRENDS),
    "dag_run": ("Timeline", links.TIMELINE),
}


async def _pages(scope: Any, receive: Any, send: Any) -> None:
    # Every component loads this plugin, and only the API server should pay for the pages.
    from .web.app import app

    await app(scope, receive, send)


class AuditPlugin(AirflowPlugin):  # type: ignore[misc]
    name = "airflow_audit_listener"
    listeners: ClassVar = [listener] if _ENABLED else []
    hook_lineage_readers: ClassVar = [lineage.Reader] if _ENABLED else []
    if _ENABLED and config.AIRFLOW.has_plugin_pages:
        fastapi_apps: ClassVar = [{"name": "Audit", "app": _pages, "url_prefix": "/audit"}]
        react_apps: ClassVar = [
            {
                "name": name,
                "destination": destination,
                "url_route": route,
                "bundle_url": f"{links.base_path()}/audit/loader.js?name={name}",
            }
            for destination, (name, route) in _PAGES.items()
        ]
