"""Fails that many made-up DAGs for three minutes of a fake clock, and times the courier's part."""

import json
import sys
import time

import pytest
from harness.history import append, run_of
from harness.office import Office

from airflow_audit_listener import journal
from airflow_audit_listener.incidents.upkeep import Removals
from airflow_audit_listener.journal import migrate

dags, patch, costs = int(sys.argv[1]), pytest.MonkeyPatch(), []
patch.setattr(Removals, "resolve", lambda *_: False)  # Airflow does not have these DAGs
patch.setattr(journal, "read", lambda *_: [])  # `append` would read all back
migrate.upgrade()
office = Office(patch).start(**json.loads(sys.argv[2]))
for minute, pause in enumerate((301, 60, 60)):
    for dag in range(dags):
        append(run_of(f"team{dag % 10}_{dag}", minute * dags + dag, office.now, {"load": "down"}))
    began = time.perf_counter()
    office.wait(0).wait(pause)
    costs.append(f"{(time.perf_counter() - began) / dags * 1000:.2f}")
print(f"{dags:,} DAGs: ms a run, for the first failures and two rounds of repeats: {costs};")
