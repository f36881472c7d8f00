"""Journals the series in runs.json, and writes what `report volumes` flags to flagged.json."""

import json
from pathlib import Path

from harness.history import append_loads, at
from sqlalchemy import delete

from airflow_audit_listener.host.database import engine
from airflow_audit_listener.journal import migrate, schema
from airflow_audit_listener.reports.query import Scope, run_report

migrate.upgrade()
copies = json.loads(Path("runs.json").read_text())
with engine().begin() as db:
    for table in (schema.load, schema.event, schema.run):
        db.execute(delete(table))
for number, runs in enumerate(copies):
    append_loads(f"t{number}", {time - at().timestamp(): rows for time, rows, _ in runs})
with engine().connect() as db:
    found = run_report(db, "volumes", Scope(since=at(day=-20_000)))[1]
    flags = {(row["task_id"], row["logical_date"].timestamp()): row["anomalous"] for row in found}
flagged = [[flags[f"t{n}", time] for time, _, _ in runs] for n, runs in enumerate(copies)]
Path("flagged.json").write_text(json.dumps(flagged))
