"""Runs the benchmarks named on the command line, or all, on real Airflow and PostgreSQL."""

import logging
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

os.environ["SNOWFLAKE_DISABLE_PLATFORM_DETECTION"] = "true"
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import courier_load
import journal_size
import notices
import site_load
import task_cost
import volumes
import watching
from harness.databases import Postgres
from harness.emulator import Emulator
from harness.site import Site

BENCHMARKS = {
    "tasks": task_cost.per_attempt,
    "statements": task_cost.statements,
    "span": task_cost.own_span,
    "parse": task_cost.parse_time,
    "makespan": task_cost.makespan,
    "run-size": site_load.run_size,
    "active": site_load.active_runs,
    "site": site_load.whole_site,
    "standby": site_load.standby,
    "runs": courier_load.many_runs,
    "streaming": courier_load.streaming,
    "mapped": courier_load.one_huge_run,
    "timeouts": courier_load.many_timeouts,
    "idle": courier_load.idle,
    "drain": journal_size.drain,
    "drain-streaming": partial(journal_size.drain, ingest="streaming", sizes=(2_000, 20_000)),
    "notices": notices.simulated,
    "incidents": notices.stored,
    "channels": notices.channels,
    "volumes": volumes.accuracy,
    "watching": watching.cost,
    "pages": journal_size.pages,
    "answers": journal_size.answers,
}

if __name__ == "__main__":
    logging.disable(logging.ERROR)
    with Postgres() as database, Emulator() as emulator, tempfile.TemporaryDirectory() as folder:

        def new_site(**env):
            site = Site(Path(tempfile.mkdtemp(dir=folder)), database, emulator, (), env)
            here = Path(__file__).parent
            (site.home / "plugins").mkdir()
            (site.home / "plugins" / "probe.py").symlink_to(here / "in_airflow" / "probe.py")
            (site.home / "dags" / "dags.py").write_text(
                (here / "in_airflow" / "dags.py").read_text()
            )
            site.env["AIRFLOW__OPENLINEAGE__DISABLED"] = "True"
            del site.env["OTEL_BSP_SCHEDULE_DELAY"]
            site.emulator = emulator
            return site

        for name in sys.argv[1:] or BENCHMARKS:
            print(f"\n== {name}", flush=True)
            BENCHMARKS[name](new_site)
