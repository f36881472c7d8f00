"""The courier under load and at rest."""

import time
from statistics import median, quantiles

import psutil
from harness.site import utc
from task_cost import read_probe

from airflow_audit_listener.demo.sandbox import wait_until
from airflow_audit_listener.host.keys import HANDOVER
from airflow_audit_listener.model.notes import Note

LAG = """
    SELECT phase, ROUND(AVG(EXTRACT(EPOCH FROM loaded_at - event_time)), 1)::float,
        ROUND(MAX(EXTRACT(EPOCH FROM loaded_at - event_time)), 1)::float
    FROM audit_event WHERE task_id IS NOT NULL AND dag_id = :dag_id GROUP BY phase
"""
NEW_RUNS = """
    INSERT INTO dag_run (dag_id, run_id, run_type, state, run_after, start_date, end_date,
        updated_at, log_template_id)
    SELECT :dag_id, :prefix || n, 'manual', :state, t, t, CASE WHEN :state = 'success' THEN t END, t, 1
    FROM generate_series(1, :runs) AS n, LATERAL (SELECT now() - :days * interval '1 day' AS t) AS x
"""
NEW_ATTEMPTS = """
    INSERT INTO task_instance (id, dag_id, run_id, task_id, region_index, try_number, pool,
        pool_slots, state, start_date, end_date, updated_at, pid)
    SELECT gen_random_uuid(), dag_id, run_id, 'work', n, 1, 'default_pool', 1, :state,
        end_date, end_date, start_date, CASE WHEN :state = 'success' THEN 1 END
    FROM dag_run, generate_series(0, :attempts - 1) AS n WHERE run_id LIKE :prefix || '%'
"""


def add_runs(site, prefix, runs, attempts, days_ago=0):
    """Rows as Airflow would write them: running this many for real would take hours."""
    run_state, state = ("success", "success") if days_ago else ("running", "scheduled")
    site.sql(NEW_RUNS, dag_id="no_ops", prefix=prefix, state=run_state, runs=runs, days=days_ago)
    site.sql(NEW_ATTEMPTS, prefix=prefix, state=state, attempts=attempts)
    site.sql("ANALYZE")


def start_courier(site):
    site.start("courier", "airflow-audit", "courier")
    wait_until(lambda: site.files_with(" leads"), "the courier")
    wait_until(lambda: site.sql("SELECT swept_at FROM audit_lease")[0][0], "its first sweep")
    return psutil.Process(site.processes["courier"].pid)


def footprint(process):
    memory = process.memory_info().rss / 2**20
    return f"{memory:.0f} MiB, {process.num_threads()} threads, {process.num_fds()} descriptors"


def many_runs(new_site):
    with new_site(AIRFLOW__CORE__PARALLELISM="4") as site:
        site.up()
        delays = []
        for number in range(3):
            site.trigger("one_failure", run_id=f"r{number}")
            wait_until(lambda: len(site.mailbox.about("one_failure")) > len(delays), "the mail")
            ended = site.sql("SELECT MAX(end_date) FROM dag_run")[0][0]
            delays.append(time.time() - utc(ended).timestamp())
        print(f"mail after the run's end: median {median(delays):.1f} s, most {max(delays):.1f} s")
        print("one run, lag (phase, mean s, most s):", site.sql(LAG, dag_id="one_failure"))
        site.run("airflow", "pools", "set", "gate", "0", "holds every run open")
        for number in range(200):
            site.trigger("many_runs", run_id=f"r{number}")
        ends = "SELECT 1 FROM audit_event WHERE dag_id = 'many_runs' AND phase = 'END'"
        wait_until(lambda: len(site.sql(ends)) == 200, "200 active runs", 900)
        site.sql("UPDATE slot_pool SET slots = 200 WHERE pool = 'gate'")
        wait_until(lambda: len(site.sql(ends)) == 600, "their ends", 900)
        print("200 active runs, lag (phase, mean s, most s):", site.sql(LAG, dag_id="many_runs"))
        wall, cpu = zip(*read_probe(site, "run-hooks"), strict=True)
        for name, taken in (("wall", wall), ("CPU", cpu)):
            p99 = quantiles(taken, n=100)[98]
            print(f"DAG-run hooks, {name}: median {median(taken):.2f} ms, p99 {p99:.2f} ms")


def streaming(new_site):
    """From each event of real runs until SQL finds its row. The proxy delays each commit."""
    with new_site(ingest="streaming", AIRFLOW__CORE__PARALLELISM="4") as site:
        site.up().trigger("one_failure")  # a new journal's first rows wait for its tables
        site.wait_for_runs("one_failure")
        site.audit("flush")
        statements = site.emulator.sql_requests
        for delay in (5, 0):
            site.emulator.snowpipe.commit_seconds = delay
            ages = ages_on_landing(site, f"delayed{delay}")
            print(
                f"commits take {delay} s: {len(ages)} rows, "
                f"median {median(ages):.1f} s, most {max(ages):.1f} s"
            )
        print("SQL requests:", site.emulator.sql_requests - statements)


def ages_on_landing(site, run_id):
    query, seen = "SELECT audit_id FROM ops.pipeline_audit_log WHERE run_id = ?", {}

    def all_landed():
        for (one,) in site.emulator.directly(site.warehouse.params["database"], query, run_id):
            seen.setdefault(one, time.time())
        own = [event for event in site.events("no_ops") if event.run_id == run_id]
        of_tasks = [event for event in own if event.task_id]
        has_ended = any(event.phase == "END" and not event.task_id for event in own)
        return has_ended and len(seen) == len(of_tasks) and of_tasks

    site.trigger("no_ops", run_id=run_id)
    return [seen[e.audit_id] - e.event_time.timestamp() for e in wait_until(all_landed, "the rows")]


def one_huge_run(new_site):
    """Three runs of 10,000 attempts, each worked through at 250 attempts a second."""
    of_batch = "run_id = :run AND region_index / 250 = :batch"
    steps = (
        f"UPDATE task_instance SET state = 'running', pid = 1, start_date = now(), updated_at = now() WHERE {of_batch} + 1",
        f"UPDATE task_instance SET state = 'success', end_date = now(), updated_at = now() WHERE {of_batch}",
        f"""INSERT INTO xcom_v2 (id, task_instance_id, key, value, timestamp)
            SELECT id, id, '{HANDOVER}1-' || id, to_jsonb(CAST(:note AS text)), now() FROM task_instance WHERE {of_batch}""",
    )
    with new_site() as site:
        site.prepare()
        courier = start_courier(site)
        for number in (1, 2, 3):
            add_runs(site, f"huge{number}-", 1, 10_000)
            for batch in range(-1, 40):
                for step in steps:
                    site.sql(step, run=f"huge{number}-1", batch=batch, note=Note("end").encode())
                time.sleep(1)
            site.sql(
                "UPDATE dag_run SET state = 'success', end_date = now() WHERE state = 'running'"
            )
            ends = "SELECT 1 FROM audit_event WHERE task_id IS NULL AND phase = 'END'"
            wait_until(lambda: len(site.sql(ends)) == number, "the run's END")  # noqa: B023
            site.wait_for_delivery()
            events = site.sql("SELECT COUNT(*) FROM audit_event")[0][0]
            print(f"after {events:,} events: {footprint(courier)}", flush=True)
        print(
            "10,000 mapped attempts, lag (phase, mean s, most s):",
            site.sql(LAG, dag_id="no_ops"),
        )


def many_timeouts(new_site):
    """One run, in which the scheduler has failed every attempt for want of a heartbeat."""
    steps = (
        "UPDATE task_instance SET state = 'failed', pid = 1, start_date = now(), end_date = now(), updated_at = now()",
        """INSERT INTO log (dttm, event, dag_id, run_id, task_id, map_index, try_number, extra)
            SELECT end_date, 'heartbeat timeout', dag_id, run_id, task_id, region_index, 1, 'No heartbeat' FROM task_instance""",
        "UPDATE dag_run SET state = 'failed', end_date = now(), updated_at = now()",
        "ANALYZE",
    )
    for attempts in (10_000, 20_000, 100_000):
        with new_site(OTEL_SDK_DISABLED="true", AIRFLOW__AUDIT__SNOWFLAKE_CONN_ID="") as site:
            site.prepare()
            courier = start_courier(site)
            courier.suspend()
            add_runs(site, "lost-", 1, attempts)
            for step in steps:
                site.sql(step)
            cpu = sum(courier.cpu_times()[:2])
            courier.resume()
            ended = "SELECT 1 FROM audit_run WHERE NOT is_open"
            wait_until(lambda: site.sql(ended), "the run's END", 900)  # noqa: B023
            taken = sum(courier.cpu_times()[:2]) - cpu
            causes = site.sql("SELECT error_type, COUNT(*) FROM audit_event GROUP BY 1")
            assert dict(causes)["HeartbeatTimeout"] == attempts, causes
            print(
                f"{attempts:,} timeouts: {taken:.1f} CPU seconds, {footprint(courier)}", flush=True
            )


def idle(new_site):
    scanned = "SELECT SUM(seq_tup_read + idx_tup_fetch) FROM pg_stat_user_tables WHERE relname IN ('dag_run', 'task_instance')"
    with new_site() as site:
        site.prepare()
        site.run("airflow", "dags", "test", "no_ops")  # so that every sink is loaded
        site.audit("backfill", "--since", "1d")
        courier = start_courier(site)
        site.wait_for_delivery()
        for size, runs in (("100,000", 5_000), ("1,000,000", 45_000)):
            site.kill("courier")
            (site.home / "courier.out").unlink()
            add_runs(site, f"old{runs}-", runs, 20, days_ago=10)
            site.sql("UPDATE audit_lease SET holder = NULL, swept_at = NULL")
            site.sql("UPDATE audit_sink SET acked_seq = 0")
            courier = start_courier(site)
            site.wait_for_delivery()
            time.sleep(12)  # PostgreSQL publishes its statistics late
            cpu, rows = sum(courier.cpu_times()[:2]), site.sql(scanned)[0][0]
            time.sleep(60)
            share, rows = (sum(courier.cpu_times()[:2]) - cpu) / 60, site.sql(scanned)[0][0] - rows
            print(
                f"idle with {size} attempts: {share:.2%} of a core, {footprint(courier)}, {rows} rows read a minute"
            )
