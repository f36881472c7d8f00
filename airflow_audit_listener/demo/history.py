"""Gives the demo's pages a history, by doing to a real Airflow what a team would."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from typing import Any

import requests

from .sandbox import Sandbox, wait_until


def make(airflow: Sandbox, progress: Callable[[str], None]) -> None:
    session = requests.Session()
    session.trust_env = False  # no proxy
    token = session.get(f"{airflow.url}/auth/token", timeout=60).json()["access_token"]
    session.headers["Authorization"] = f"Bearer {token}"

    def ask(method: str, path: str, **body: Any) -> Any:
        answer = session.request(method, f"{airflow.url}/api/v2{path}", json=body, timeout=60)
        answer.raise_for_status()
        return answer.json()

    def release(number: int) -> None:
        file = airflow.home / "dags" / "examples.py"
        file.write_text(file.read_text().replace(f"RELEASE = {number - 1}", f"RELEASE = {number}"))
        airflow.run("airflow", "dags", "reserialize")

    def wait_for_passes(dag_id: str, count: int) -> None:
        query = "SELECT 1 FROM audit_event WHERE dag_id = ? AND task_id IS NULL AND phase = 'END'"
        with closing(sqlite3.connect(airflow.home / "airflow.db")) as db:
            wait_until(lambda: db.execute(query, [dag_id]).fetchall()[count - 1 :], dag_id, 600)

    progress("Catching up with three months of partner_orders")
    ask("POST", "/variables", key="partner_currency", value="EUR")
    release(1)
    wait_for_passes("partner_orders", 13)

    progress("Changing a variable, and releasing a version that it breaks")
    ask("PATCH", "/variables/partner_currency", key="partner_currency", value="CHF")
    release(2)
    wait_for_passes("partner_orders", 15)

    progress("Clearing and marking tasks of regional_export")
    dag = "/dags/regional_export"
    run_id = ask("GET", f"{dag}/dagRuns")["dag_runs"][0]["dag_run_id"]
    again = {"dag_run_id": run_id, "task_ids": [["export", 2], ["export", 3]], "dry_run": False}
    ask("POST", f"{dag}/clearTaskInstances", **again)
    wait_for_passes("regional_export", 2)
    marked = {"new_state": "success", "note": "Exported by hand"}
    ask("PATCH", f"{dag}/dagRuns/{run_id}/taskInstances/export/2", **marked)
