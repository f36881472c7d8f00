"""What tasks pay, beside our peers."""

import json
import sys
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

from harness.receivers import HttpCollector

from airflow_audit_listener.host.sandbox import wait_until

OFF = {"AIRFLOW__AUDIT__ENABLED": "False"}
ROUNDS = 2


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


def run_with(site, dag_id, run_id, **env):
    """Run a DAG under a new scheduler, and return the run's seconds."""
    site.sql("DELETE FROM job")
    (site.home / "scheduler.out").write_text("")
    site.start_scheduler(**env)
    if "AIRFLOW__AUDIT__ENABLED" not in env:
        wait_until(lambda: " leads" in (site.home / "scheduler.out").read_text(), "the courier")
    body = {"dag_run_id": run_id, "logical_date": None}
    if "AIRFLOW__TRACES__OTEL_ON" in env:  # the API server here does not sample by itself
        body["conf"] = {"airflow/trace_sampled": True}
    site.api("POST", f"/dags/{dag_id}/dagRuns", body)
    query = "SELECT end_date - start_date FROM dag_run WHERE run_id = :id AND state = 'success'"
    ((taken,),) = wait_until(lambda: site.sql(query, id=run_id), run_id, 900)
    site.processes["scheduler"].terminate()
    site.processes["scheduler"].wait()
    if "AIRFLOW__AUDIT__ENABLED" not in env:
        site.sql("UPDATE audit_lease SET holder = NULL")
    return taken.total_seconds()


def per_attempt(new_site):
    lineage = ThreadingHTTPServer(("127.0.0.1", 0), LineageReceiver)
    threading.Thread(target=lineage.serve_forever, daemon=True).start()
    transport = json.dumps({"type": "http", "url": f"http://127.0.0.1:{lineage.server_port}"})
    with new_site(AIRFLOW__CORE__PARALLELISM="1") as site, HttpCollector() as http:
        variants = {
            "nothing": OFF,
            "ours": {},
            "ours-sinks-hung": {},
            "callbacks": OFF,
            "openlineage": OFF
            | {
                "AIRFLOW__OPENLINEAGE__DISABLED": "False",
                "AIRFLOW__OPENLINEAGE__TRANSPORT": transport,
            },
            "native-tracing": OFF | {"AIRFLOW__TRACES__OTEL_ON": "True"},
            "airflow-otel": OFF | http.env,
        }
        site.prepare()
        site.start_api()
        site.wait_for_api()
        site.warehouse.query("CREATE TABLE callbacks (task_id VARCHAR)")
        samples = defaultdict(list)
        for number in range(ROUNDS):
            for name, env in variants.items():
                for server in (site.emulator, site.collector, site.mailbox):
                    server.fault = "hung" if name.endswith("hung") else None
                (site.home / "probe-tasks").unlink(missing_ok=True)
                run_with(site, "no_ops_12", f"{name}-{number}", VARIANT=name, **env)
                samples[name] += read_probe(site, "tasks")[2:]  # the first two warm up
        delivered = {
            "ours": len(site.warehouse.query("SELECT 1 FROM ops.pipeline_audit_log")),
            "callbacks": len(site.warehouse.query("SELECT 1 FROM callbacks")),
            "openlineage": LineageReceiver.received,
            "native-tracing": sum(span.name.startswith("worker.") for span in site.collector.spans),
            "airflow-otel": len(http.spans),
        }
    assert all(delivered.values()), delivered
    base = [median(column) for column in zip(*samples["nothing"], strict=True)]
    print("nothing: wall {:.1f} ms, CPU {:.1f} ms, peak {:.1f} MiB. Added medians:".format(*base))
    for name, rows in list(samples.items())[1:]:
        added = [median(c) - b for c, b in zip(zip(*rows, strict=True), base, strict=True)]
        print(
            "{:16} wall {:+7.1f} ms  CPU {:+7.1f} ms  peak {:+6.1f} MiB  n={}".format(
                name, *added, len(rows)
            )
        )
    print("delivered:", delivered)


def parse_time(new_site):
    with new_site() as site:
        script = Path(__file__).parent / "in_airflow" / "parse.py"
        printed = site.run(sys.executable, "-P", str(script)).stdout
    without, ours = map(float, printed.splitlines()[-1].split())
    print(f"1,000 tasks: {without:.1f} ms without the policy, {ours / without - 1:+.1%} with it")


def makespan(new_site):
    with new_site(
        AIRFLOW__CORE__PARALLELISM="4", AIRFLOW__AUDIT__SNOWFLAKE_FLUSH_INTERVAL="900"
    ) as site:
        site.prepare()
        site.start_api()
        site.wait_for_api()
        taken = defaultdict(list)
        for number, name in enumerate(["nothing", "ours", "ours", "nothing"]):
            env = OFF if name == "nothing" else {}
            taken[name].append(round(run_with(site, "no_ops_500", f"r{number}", **env), 1))
    print(
        f"500 no-op tasks: {dict(taken)} s, {sum(taken['ours']) / sum(taken['nothing']) - 1:+.1%}"
    )
