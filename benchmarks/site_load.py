"""What the courier and the database pay for a site's traffic."""

import time

import psutil
from courier_load import footprint, start_courier
from task_cost import DEFAULT_FLUSH
from traffic import Traffic

from airflow_audit_listener.demo.sandbox import wait_until

_LAG = """
    SELECT percentile_cont(ARRAY[0.5, 1]) WITHIN GROUP (ORDER BY EXTRACT(EPOCH FROM loaded_at - event_time))
    FROM audit_event WHERE event_time > now() - :seconds * interval '1 s' AND phase <> 'CHANGE'
"""
_BYTES = """
    SELECT SUM(pg_table_size(name)), SUM(pg_indexes_size(name)) FROM unnest(ARRAY['audit_event', 'audit_run']::regclass[]) AS name
"""
# Each task has run before, so it has its three metric series.
_SERIES = """
    INSERT INTO audit_metric (series_id, series, counted_at)
    SELECT md5(d || series_id), jsonb_set(series::jsonb, '{labels,airflow.dag_id}', to_jsonb('dag_' || d)), now()
    FROM audit_metric, generate_series(0, 4999) AS d
"""
_BEHIND = "SELECT (SELECT MAX(seq) FROM audit_event) - MIN(acked_seq) FROM audit_sink WHERE name <> 'snowflake'"


def cpu(process):
    return sum(process.cpu_times()[:2])


def database_cpu(site, courier):
    """Of the server's processes that serve the courier."""
    ports = [one.laddr.port for one in courier.net_connections()]
    pids = site.sql("SELECT pid FROM pg_stat_activity WHERE client_port = ANY(:ports)", ports=ports)
    return sum(cpu(psutil.Process(pid)) for (pid,) in pids)


def catch_up(site, traffic, runs, steps):
    """Returns the courier, and the CPU seconds that it takes to journal and deliver those runs."""
    courier = start_courier(site)
    time.sleep(5)  # its sinks are loaded
    courier.suspend()
    traffic.begin(runs, steps)
    before = cpu(courier)
    courier.resume()
    done = "SELECT COUNT(*) >= :runs AND NOT EXISTS (SELECT 1 FROM audit_inbox) FROM audit_run"
    wait_until(lambda: site.sql(done, runs=runs)[0][0] and not site.sql(_BEHIND)[0][0], "all", 200)
    return courier, cpu(courier) - before


def measure(site, courier, traffic, per_second, seconds):
    ours, theirs, began = cpu(courier), database_cpu(site, courier), time.monotonic()
    ended = traffic.flow(per_second, seconds) if per_second else time.sleep(seconds)
    ours, theirs = cpu(courier) - ours, database_cpu(site, courier) - theirs
    taken = time.monotonic() - began
    said = (
        f"courier {ours / taken:.1%} of a core, database {theirs / taken:.1%}, {footprint(courier)}"
    )
    if ended:
        median, most = site.sql(_LAG, seconds=taken)[0][0]
        said += f"; {ended / taken:.1f} attempts a second at {1000 * ours / ended:.1f} ms"
        said += (
            f"; lag {median:.1f} s, at most {most:.1f} s; sinks {site.sql(_BEHIND)[0][0]} behind"
        )
    return said


def run_size(new_site):
    """From the middle of one run, at the pace of `makespan`."""
    for size in (500, 5000):
        with new_site(**DEFAULT_FLUSH) as site:
            traffic = Traffic(site, dags=1, width=size // 10)
            courier, _ = catch_up(site, traffic, 1, lambda _, size=size: size)
            traffic.flow(3, 10)
            print(f"{size:,} attempts: {measure(site, courier, traffic, 3, 60)}", flush=True)


def active_runs(new_site):
    with new_site(**DEFAULT_FLUSH) as site:
        traffic = Traffic(site, dags=2000)
        courier, first = catch_up(site, traffic, 2000, lambda _: 1)
        time.sleep(15)
        print(f"2,000 runs: {first:.1f} CPU seconds; then {measure(site, courier, traffic, 0, 60)}")


def whole_site(new_site):
    """Each of 5,000 DAGs has ten tasks, and 500 runs are going at any time."""
    with new_site(AIRFLOW__AUDIT__SNOWFLAKE_FLUSH_INTERVAL="60") as site:
        traffic = Traffic(site, dags=5000)
        catch_up(site, traffic, 1, lambda _: 20)
        site.stop_courier()
        (site.home / "courier.out").unlink()
        site.sql(_SERIES)
        print(f"{site.sql('SELECT COUNT(*) FROM audit_metric')[0][0]:,} metric series")
        courier, _ = catch_up(site, traffic, 500, lambda number: 1 + number % 19)
        for daily in (500_000, 2_000_000, 5_000_000):
            print(
                f"{daily:,} a day: {measure(site, courier, traffic, daily / 86400, 120)}",
                flush=True,
            )
        wait_until(
            lambda: not site.sql("SELECT 1 FROM variable WHERE key LIKE 'audit-%'"), "all", 900
        )
        site.sql("VACUUM")
        rows, indexes = (size / traffic.ended for size in site.sql(_BYTES)[0])
        print(f"Bytes kept for each attempt: {rows:,.0f} in rows and {indexes:,.0f} in indexes")


def standby(new_site):
    """A second courier's memory, and `flush` with about one run's rows pending."""
    with new_site(**DEFAULT_FLUSH) as site:
        traffic = Traffic(site, dags=100)
        catch_up(site, traffic, 1, lambda _: 1)
        site.start("standby", "airflow-audit", "courier")
        wait_until(lambda: "is ready" in (site.home / "standby.out").read_text(), "the standby")
        taken = []
        for number in range(9):
            traffic.flow(10, 1 + number / 9)
            began = time.monotonic()
            site.audit("flush")
            taken.append(round(time.monotonic() - began, 1))
        print("flush:", sorted(taken))
        print("standby:", footprint(psutil.Process(site.processes["standby"].pid)))
