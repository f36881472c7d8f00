"""What tasks pay, beside our peers."""

import json
import sys
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from pathlib import Path
from statistics import median

import psutil
from harness.receivers import HttpCollector

from airflow_audit_listener.demo.sandbox import wait_until

OFF = {"AIRFLOW__AUDIT__ENABLED": "False"}
DEFAULT_FLUSH = {"AIRFLOW__AUDIT__SNOWFLAKE_FLUSH_INTERVAL": "900"}
ROUNDS = 3
KINDS = ("slot", "tasks", "start-hook", "end-hook")
WRITTEN = "SELECT SUM(n_tup_ins + n_tup_upd + n_tup_del) FROM pg_stat_user_tables"


class LineageReceiver(BaseHTTPRequestHandler):
    received = 0

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        LineageReceiver.received += 1
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def read_probe(site, kind):
    notes = site.home / f"probe-{kind}"
    return [json.loads(line) for line in notes.read_text().splitlines()] if notes.exists() else []


def prepare(site):
    site.prepare()
    site.start_api()
    site.wait_for_api()


def cpu_seconds(site, audited):
    parts = {
        "scheduler": [psutil.Process(site.processes["scheduler"].pid)],
        "API server": [psutil.Process(site.processes["api"].pid)],
        "courier": [site.courier()] if audited else [],
        "receivers": [psutil.Process()],
    }
    return {name: sum(sum(p.cpu_times()[:2]) for p in found) for name, found in parts.items()}


def run_with(site, dag_id, run_id, **env):
    """Run a DAG under a new scheduler. Returns the run's seconds, and CPU seconds by process."""
    audited = "AIRFLOW__AUDIT__ENABLED" not in env
    site.sql("DELETE FROM job")
    (site.home / "scheduler.out").write_text("")
    site.start_scheduler(**env)
    if audited:
        wait_until(lambda: " leads" in (site.home / "scheduler.out").read_text(), "the courier")
    body = {"dag_run_id": run_id, "logical_date": None}
    if "AIRFLOW__TRACES__OTEL_ON" in env:  # the API server here does not sample by itself
        body["conf"] = {"airflow/trace_sampled": True}
    site.api("POST", f"/dags/{dag_id}/dagRuns", body)
    cpu_before = cpu_seconds(site, audited)
    query = (
        "SELECT state, end_date - start_date FROM dag_run "
        "WHERE run_id = :id AND end_date IS NOT NULL"
    )
    ((state, taken),) = wait_until(lambda: site.sql(query, id=run_id), run_id, 400)
    assert state == "success"
    cpu = {
        name: round(used - cpu_before[name], 1) for name, used in cpu_seconds(site, audited).items()
    }
    site.stop_scheduler()
    if audited:
        site.sql("UPDATE audit_lease SET holder = NULL")
    return round(taken.total_seconds(), 1), cpu


def with_openlineage():
    lineage = ThreadingHTTPServer(("127.0.0.1", 0), LineageReceiver)
    threading.Thread(target=lineage.serve_forever, daemon=True).start()
    transport = json.dumps({"type": "http", "url": f"http://127.0.0.1:{lineage.server_port}"})
    on = {"AIRFLOW__OPENLINEAGE__DISABLED": "False", "AIRFLOW__OPENLINEAGE__TRANSPORT": transport}
    return OFF | on


def per_attempt(new_site):
    with new_site(AIRFLOW__CORE__PARALLELISM="1", **DEFAULT_FLUSH) as site, HttpCollector() as http:
        variants = {
            "nothing": OFF,
            "ours": {},
            "ours-sinks-hung": {
                "AIRFLOW__AUDIT__SNOWFLAKE_FLUSH_INTERVAL": "1"
            },  # so that it tries
            "callbacks": OFF,
            "openlineage": with_openlineage(),
            "native-tracing": OFF | {"AIRFLOW__TRACES__OTEL_ON": "True"},
            "airflow-otel": OFF | http.env,
        }
        prepare(site)
        site.warehouse.query("CREATE TABLE callbacks (task_id VARCHAR)")
        samples = defaultdict(list)
        for number in range(ROUNDS):
            for name, env in variants.items():
                for server in (site.emulator, site.collector, site.mailbox):
                    server.fault = "hung" if name.endswith("hung") else None
                for notes in site.home.glob("probe-*"):
                    notes.unlink()
                run_with(site, "no_ops", f"{name}-{number}", VARIANT=name, **env)
                for kind in KINDS:
                    samples[name, kind] += read_probe(site, kind)[4:]  # the first ones warm up
        site.audit("flush")
        delivered = {
            "ours": len(site.warehouse.query("SELECT 1 FROM ops.pipeline_audit_log")),
            "callbacks": len(site.warehouse.query("SELECT 1 FROM callbacks")),
            "openlineage": LineageReceiver.received,
            "native-tracing": sum(span.name.startswith("worker.") for span in site.collector.spans),
            "airflow-otel": len(http.spans),
        }
    assert all(delivered.values()), delivered
    print("Medians of wall ms, CPU ms and peak MiB; after the first rows, less those of nothing")
    for (name, kind), rows in samples.items():
        figures = medians(rows)
        if name != "nothing":
            figures = [
                a - b for a, b in zip(figures, medians(samples["nothing", kind]), strict=True)
            ]
        print(f"{name:16}{kind:11}n={len(rows)}", *(f"{figure:8.1f}" for figure in figures))
    print("delivered:", delivered)


def medians(rows):
    return [median(column) for column in zip(*rows, strict=True)]


def statements(new_site):
    """The statements go to SQLite in memory, so that the database's own time does not hide ours."""
    with new_site(AIRFLOW__CORE__PARALLELISM="1", **DEFAULT_FLUSH) as site:
        variants = {"nothing": OFF, "ours": {}, "openlineage": with_openlineage()}
        prepare(site)
        samples = defaultdict(list)
        for number, (name, env) in product(range(2), variants.items()):
            (site.home / "probe-tasks").unlink(missing_ok=True)
            run_with(site, "statements", f"{name}-{number}", **env)
            query = "SELECT task_id FROM task_instance WHERE run_id = :id ORDER BY start_date"
            ran = site.sql(query, id=f"{name}-{number}")
            for (task_id,), figures in zip(ran, read_probe(site, "tasks"), strict=True):
                samples[task_id, name].append(figures)
    print("Medians of wall ms, CPU ms and peak MiB")
    for (task_id, name), rows in sorted(samples.items()):
        print(f"{task_id:20}{name:12}n={len(rows)}", *(f"{n:9.1f}" for n in medians(rows)))


def own_span(new_site):
    with new_site(AIRFLOW__CORE__PARALLELISM="1", **DEFAULT_FLUSH) as site:
        prepare(site)
        for fault in (None, "hung"):
            site.collector.fault = fault
            run_with(site, "no_ops", f"r-{fault}", VARIANT="own-span")
            waits = [wall for wall, _ in read_probe(site, "end-hook")[-20:]]
            whole = medians(read_probe(site, "tasks")[-20:])
            print(
                f"collector {fault or 'healthy'}: end hook at most {max(waits):.0f} ms;",
                "task wall {:.0f} ms, CPU {:.0f} ms, peak {:.0f} MiB".format(*whole),
            )
        site.collector.fault = None


def parse_time(new_site):
    with new_site() as site:
        script = Path(__file__).parent / "in_airflow" / "parse.py"
        printed = site.run(sys.executable, "-P", str(script)).stdout
    without, ours = map(float, printed.splitlines()[-1].split())
    print(f"1,000 tasks: {without:.1f} ms without the policy, {ours / without - 1:+.1%} with it")


def makespan(new_site):
    with new_site(AIRFLOW__CORE__PARALLELISM="4", **DEFAULT_FLUSH) as site:
        prepare(site)
        taken = defaultdict(list)
        for number, name in enumerate(["nothing", "ours", "ours", "nothing"]):
            env = OFF if name == "nothing" else {}
            before = site.sql(WRITTEN)[0][0]
            seconds, cpu = run_with(site, "no_ops_500", f"r{number}", **env)
            written = (site.sql(WRITTEN)[0][0] - before) / 500
            print(
                f"{name}: {seconds} s; {written:.1f} rows written an attempt; CPU s: {cpu}",
                flush=True,
            )
            taken[name].append(seconds)
    print(
        f"500 no-op tasks: {dict(taken)} s, {sum(taken['ours']) / sum(taken['nothing']) - 1:+.1%}"
    )
