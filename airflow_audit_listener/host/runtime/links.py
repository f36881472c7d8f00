"""Addresses in Airflow's UI."""

from functools import cache
from urllib.parse import quote, urlencode, urlsplit

from ...model.events import Event
from ..config import AIRFLOW, option

# Our pages, as Airflow's UI names them in its addresses.
INCIDENTS, TRENDS, TIMELINE = "audit", "audit-trends", "audit-timeline"


def base_url() -> str:
    """Empty unless the site has set it: a link to localhost helps nobody."""
    url = option("api" if AIRFLOW.has_api_server else "webserver", "base_url").rstrip("/")
    return url if url.startswith("http") and url != "http://localhost:8080" else ""


def url(path: str) -> str:
    return base_url() and base_url() + path


@cache
def base_path() -> str:
    return urlsplit(option("api", "base_url")).path.rstrip("/")


def incident_path(incident_id: str) -> str:
    return f"/plugin/{INCIDENTS}/incidents/{incident_id}"


def incident_url(incident_id: str) -> str:
    return url(incident_path(incident_id)) if AIRFLOW.has_plugin_pages else ""


def dag_path(dag_id: str) -> str:
    return f"/dags/{quote(dag_id)}"


def run_path(dag_id: str, run_id: str) -> str:
    if not AIRFLOW.has_api_server:
        return f"{dag_path(dag_id)}/grid?{urlencode({'dag_run_id': run_id})}"
    return f"{dag_path(dag_id)}/runs/{quote(run_id, safe='')}"


def log_path(event: Event) -> str:
    run = run_path(event.dag_id, event.run_id)
    if not AIRFLOW.has_api_server:
        index = {"map_index": event.map_index} if event.is_mapped else {}
        return f"{run}&{urlencode({'task_id': event.task_id, 'tab': 'logs', **index})}"
    query: dict[str, object] = {}
    if region := event.context.get("region"):
        query["region_id"], query["region_index"] = region
    if event.try_number:
        query["try_number"] = event.try_number
    path = f"{run}/tasks/{quote(event.task_id or '')}"
    return path + (f"/mapped/{event.map_index}" if event.is_mapped else "") + f"?{urlencode(query)}"
