"""Saves what the installed release stores, for the upgrade tests: `python capture.py 0002.json`.

It runs a real Airflow until the journal has delivered, pending and refused work, and an open run.
"""

import json
import os
import socket
import sys
import sysconfig
import tempfile
from pathlib import Path

os.environ["SNOWFLAKE_DISABLE_PLATFORM_DETECTION"] = "true"
sys.path.insert(0, str(Path(__file__).parents[1]))

from harness.databases import Postgres
from harness.emulator import Emulator
from harness.site import Site, wait_until

LEAD = "lead@example.com"


def play(site, emulator):
    site.collector.poison = b"good.first"
    site.mailbox.refusals[LEAD] = "550 5.1.1 No such user"
    site.up().trigger("good", "bad")
    site.wait_for_runs("good", "bad")
    site.mark("bad", "success")
    wait_until(lambda: site.end_of("bad").phase == "OVERRIDE", "the mark")
    site.wait_for_delivery()
    site.mailbox.refusals.clear()
    emulator.fault, site.mailbox.fault = "wrong password", "server error"
    site.trigger("busy", "gated")
    site.wait_for_runs("busy")
    site.wait_for_story("gated", "waits", "1 RUNNING")
    wait_until(lambda: site.mailbox.faults_served, "the mail to be put off")
    site.kill("scheduler")
    emulator.fault = None


def stored(site):
    names = site.sql("SELECT tablename FROM pg_tables WHERE tablename LIKE 'audit%' ORDER BY 1")
    journal = {n: [row._asdict() for row in site.sql(f"SELECT * FROM {n}")] for (n,) in names}
    snowflake = {}
    for table in ("ops.pipeline_audit_log", "ops.pipeline_run_log"):
        columns = {
            c["name"].lower(): c["type"] for c in site.warehouse.query(f"DESCRIBE TABLE {table}")
        }
        texts = ", ".join(f"{name}::VARCHAR AS {name}" for name in columns)
        rows = site.warehouse.query(f"SELECT {texts} FROM {table}")
        snowflake[table] = {"columns": columns, "rows": rows}
    return {"journal": journal, "snowflake": snowflake}


with Postgres() as database, Emulator() as emulator, tempfile.TemporaryDirectory() as home:
    with Site(Path(home), database, emulator, ["simple"], {"AIRFLOW__AUDIT__EMAIL_TO": LEAD}) as s:
        play(s, emulator)
        text = json.dumps(stored(s), default=str, separators=(",", ":")).replace("},{", "},\n{")
    local = {home: "/airflow", sysconfig.get_path("purelib"): "/lib", socket.gethostname(): "host"}
    for here, anywhere in local.items():
        text = text.replace(here, anywhere)
    Path(sys.argv[1]).write_text(text + "\n")
