"""Delivery, commands and pages over a journal of 100,000 rows, and of ten times that."""

import sys
import time
from contextlib import suppress
from statistics import median

import psutil
from courier_load import add_runs, start_courier
from harness.pages import ask

from airflow_audit_listener.demo.sandbox import wait_until
from airflow_audit_listener.reports.catalog import REPORTS

SIZES = (100_000, 1_000_000)
# Thirty days of runs of 100 DAGs with 19 tasks each; task 0 stands for the run. 2% fail.
FILL = """
    INSERT INTO audit_event (audit_id, attempt_id, deployment, dag_id, task_id, run_id, try_number,
        map_index, phase, status, will_retry, data_interval_start, data_interval_end, event_time,
        loaded_at, started_at, ended_at, duration_sec, queued_sec, run_delay_sec, error_type,
        error_message, cause, operator, hostname, pool, queue, trace_id, span_id, source, details,
        run_key, pass_id, historic, context)
    SELECT md5(id || phase), md5(id), 'airflow', dag, task, :prefix || r, CASE WHEN t > 0 THEN 1 END,
        CASE WHEN t > 0 THEN :first_index + t * :mapped END, phase,
        CASE WHEN phase = 'START' THEN 'RUNNING' WHEN failed THEN 'FAILED' ELSE 'SUCCESS' END,
        CASE WHEN failed THEN r % 2 = 0 END, begun - interval '1 hour', begun,
        COALESCE(ended, started), now(), started, ended, EXTRACT(EPOCH FROM ended - started), t % 7, t * 5,
        CASE WHEN failed THEN 'Error' END, CASE WHEN failed THEN 'it broke' END,
        CASE WHEN failed THEN 'Error: kind ' || r % 40 END, 'PythonOperator', 'worker-1',
        'pool_' || t % 3, 'default', md5(:prefix || r), left(md5(id), 16), 'listener',
        '{"outlets": ["s3://lake/orders"]}', md5(:prefix || r), md5(:prefix || r), false,
        json_build_object('parent', left(md5(:prefix || r), 16))
    FROM generate_series(1, :runs) AS r, generate_series(0, :tasks) AS t,
        unnest(ARRAY['START', 'END']) AS phase,
        LATERAL (SELECT :prefix || r || '-' || t AS id, COALESCE(:dag, 'dag_' || r % :dags) AS dag,
            CASE WHEN t > 0 THEN 'task_' || t * (1 - :mapped) END AS task,
            phase = 'END' AND t > 0 AND (r * 31 + t) % 50 = 0 AS failed,
            now() - interval '2 hours' - interval '1 day' * :days * (1 - r::float / :runs) AS begun) AS a,
        LATERAL (SELECT begun + (t % 100) * interval '5 s' AS started) AS b,
        LATERAL (SELECT CASE WHEN phase = 'END'
            THEN started + (20 + (r * t) % 17 + (r % 53 = 0)::int * 60) * interval '1 s' END AS ended) AS c
    ORDER BY r, t
"""
FILL_RUNS = """
    INSERT INTO audit_run (run_key, dag_run_id, dag_id, run_id, is_open, last_event_at)
    SELECT run_key, 0, dag_id, run_id, false, MAX(event_time) FROM audit_event GROUP BY 1, 3, 4
    ON CONFLICT DO NOTHING
"""
FILL_DAGS = """
    INSERT INTO dag SELECT (json_populate_record(dag, json_build_object('dag_id', 'dag_' || n))).*
    FROM dag, generate_series(0, :dags - 1) AS n WHERE dag_id = 'no_ops'
"""
# Each final failure is of an incident, and those of the last three days are open. A failure that
# will retry is followed by a second try. Every fourth task writes rows.
FILL_FOR_PAGES = (
    """
    INSERT INTO audit_incident (id, topic, deployment, dag_id, kind, cause, example, opened_at,
        last_seen, resolved_at, runs, run_ids, first_seq, tasks, recipients, occasion, gaps, ending,
        steady_sec, is_latest, is_archived)
    SELECT md5(dag_id || cause || event_time::date), md5(dag_id || cause), 'airflow', dag_id, 'failed',
        cause, cause, MIN(event_time), MAX(event_time),
        CASE WHEN MAX(event_time) < now() - interval '3 days' THEN MAX(event_time) END, COUNT(*), '[]',
        MIN(seq), '{}', '{}', '', '[]', 'Recovered', 0, true, true
    FROM audit_event WHERE status = 'FAILED' AND NOT will_retry GROUP BY dag_id, cause, event_time::date
    """,
    """
    UPDATE audit_event AS e SET try_number = 2, task_id = f.task_id FROM audit_event AS f
    WHERE f.will_retry AND e.seq IN (f.seq + 1, f.seq + 2) AND e.run_key = f.run_key AND f.map_index < 0
    """,
    "UPDATE audit_event SET rows_written = 9000 + seq % 997 WHERE status = 'SUCCESS' AND task_id ~ '[159]$'",
    """
    INSERT INTO audit_load (series, moment, is_judged, attempt_id, run_key, deployment, dag_id, task_id,
        map_index, run_id, ended_at, rows_written)
    SELECT hashtextextended(dag_id || task_id || map_index, 0), EXTRACT(EPOCH FROM event_time), true, attempt_id,
        run_key, deployment, dag_id, task_id, map_index, run_id, ended_at, rows_written
    FROM audit_event WHERE rows_written IS NOT NULL
    """,
)
TIME_REPORTS = """
import time
from datetime import timedelta
from airflow_audit_listener.model.events import now
from airflow_audit_listener.host.database import engine
from airflow_audit_listener.reports.catalog import REPORTS
from airflow_audit_listener.reports.query import Scope, run_report
with engine().connect() as db:
    for name in REPORTS:
        started = time.perf_counter()
        list(run_report(db, name, Scope(since=now() - timedelta(days=1), limit=100))[1])
        print(f"{name} {time.perf_counter() - started:.2f}", end=", ")
"""


def fill(site, size, dag=None, days=30, tasks=19, dags=100):
    site.prepare()
    site.audit("flush")
    shape = {"runs": size // (2 * tasks + 2), "tasks": tasks, "mapped": int(tasks > 19)}
    site.sql(FILL, prefix="run_", dag=dag, days=days, first_index=-1, dags=dags, **shape)
    site.sql(FILL_RUNS)
    site.sql("VACUUM ANALYZE")


def seconds(call, repeats=3):
    taken = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        taken.append(time.perf_counter() - started)
    return f"{median(taken):.2f}"


def drain(new_site, ingest="merge", sizes=SIZES):
    for size in sizes:
        with new_site(ingest=ingest, OTEL_SDK_DISABLED="true") as site:
            fill(site, size)
            courier = start_courier(site)
            started, memory, cpu = time.perf_counter(), [], sum(courier.cpu_times()[:2])
            busy = site.emulator.busy_seconds
            acked = "SELECT acked_seq FROM audit_sink WHERE name = 'snowflake'"
            while site.sql(acked)[0][0] < size:
                memory.append(courier.memory_info().rss / 2**20)
                time.sleep(0.5)
            taken, cpu = time.perf_counter() - started, sum(courier.cpu_times()[:2]) - cpu
            tables = ("ops.pipeline_audit_log", "ops.pipeline_run_log")
            counts = (
                site.warehouse.query(f"SELECT COUNT(*) AS n FROM {table}") for table in tables
            )
            assert sum(count[0]["n"] for count in counts) == size
            print(
                f"{size:,} events: {taken:.0f} s, {size / taken:,.0f} rows/s; "
                f"the emulator's SQL {(site.emulator.busy_seconds - busy) / taken:.0%} of it; "
                f"the courier takes {cpu:.1f} CPU seconds and {max(memory):.0f} MiB",
                flush=True,
            )
            site.kill("courier")
            site.sql("UPDATE audit_lease SET holder = NULL")
            time_verify(site, "in order")
            site.warehouse.query(f"UPDATE {tables[0]} SET actor = 'x' WHERE task_id = 'task_1'")
            time_verify(site, "with every 20th row edited")
            site.audit("prune", "--before", "0s")
            time_verify(site, "the same, pruned")


def time_verify(site, case):
    started, peak = time.perf_counter(), 0
    site.start("verify", "airflow-audit", "verify", "--since", "400d", "--format", "csv")
    while (process := site.processes["verify"]).poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, psutil.Process(process.pid).memory_info().rss)
        time.sleep(0.2)
    lines = (site.home / "verify.out").read_text().count("differs ")
    (site.home / "verify.out").unlink()
    taken = time.perf_counter() - started
    print(f"verify, {case}: {taken:.0f} s, {peak / 2**20:.0f} MiB, {lines:,} found", flush=True)


def pages(new_site):
    shapes = {
        "100 DAGs": (None, 30),
        "all in one day": (None, 1),
        "5,000 DAGs in one day": (None, 1, 9, 5000),
        "all in one DAG": ("dag_1", 30),
        "all in one task of 5,000 expansions": ("dag_1", 30, 4999),
    }
    for size, shape in ((SIZES[0], "100 DAGs"), *((SIZES[1], shape) for shape in shapes)):
        with new_site(OTEL_SDK_DISABLED="true", AIRFLOW__AUDIT__SNOWFLAKE_CONN_ID="") as site:
            fill(site, size, *shapes[shape])
            site.sql(
                FILL,
                prefix="huge_",
                dag="dag_0",
                days=1,
                runs=1,
                tasks=10_000,
                mapped=1,
                first_index=-1,
                dags=1,
            )
            site.sql(FILL_DAGS, dags=5000 if "5,000 DAGs" in shape else 100)
            for statement in (FILL_RUNS, *FILL_FOR_PAGES, "VACUUM ANALYZE"):
                site.sql(statement)
            site.start_api()
            site.wait_for_api()
            ((incident, _),) = site.sql(
                "SELECT id, runs FROM audit_incident ORDER BY runs DESC LIMIT 1"
            )
            routes = (
                *(
                    f"{route}?since={period}"
                    for route in ("/", "/dags/dag_1")
                    for period in ("24h", "7d", "30d")
                ),
                "/?since=30d&dag=dag_1",
                "/dags/dag_0?since=30d",
                f"/incidents/{incident}",
                "/dags/dag_1/runs/run_1",
                "/dags/dag_0/runs/huge_1",
            )
            print(f"-- {size:,} rows, {shape}")
            for route in routes:
                print(
                    route,
                    seconds(lambda r=route: ask(site, r, "alice").raise_for_status()),
                    flush=True,
                )


def answers(new_site):
    for size, shape in ((SIZES[0], ()), (SIZES[1], ()), (SIZES[1], (None, 1, 9, 5000))):
        with new_site(OTEL_SDK_DISABLED="true", AIRFLOW__AUDIT__SNOWFLAKE_CONN_ID="") as site:
            fill(site, size, *shape)
            print(f"-- {size:,} rows{' of 5,000 DAGs in one day' * bool(shape)}")
            time_answers(site, size)


def time_answers(site, size):
    def command(line):
        done = site.audit(*line.split(), check=False)
        assert not done.stderr.startswith("airflow-audit"), done.stderr

    print(
        "reports, start-up aside:",
        site.run(sys.executable, "-c", TIME_REPORTS).stdout.splitlines()[-1],
    )
    start_courier(site)
    wait_until(lambda: site.audit("flush", check=False).returncode == 0, "a flush")
    lines = [
        "--help",
        "status",
        "doctor",
        "schema",
        "flush",
        "verify",
        "routes no_ops",
        "silence list",
        f"report {next(iter(REPORTS))} --format csv",
    ]
    print(
        "commands:", ", ".join(f"{line} {seconds(lambda c=line: command(c), 1)}" for line in lines)
    )
    site.kill("courier")
    add_runs(site, "old-", size // 1000, 20, days_ago=40)
    for line in ("backfill --since 60d", "prune --before 15d"):
        print(
            f"{line}: {seconds(lambda c=line: print(site.audit(*c.split()).stdout.strip(), end=' '), 1)}",
            flush=True,
        )
