"""Copies one real DAG 5,000 times with SQL, and times the watcher's looks on a fake clock."""

import itertools
import sys
import time
from datetime import UTC, datetime, timedelta

import psutil
from harness.history import rows
from sqlalchemy import inspect, text

from airflow_audit_listener import journal
from airflow_audit_listener.host.database import engine
from airflow_audit_listener.journal import lease, migrate
from airflow_audit_listener.model import events, ids
from airflow_audit_listener.model.settings import Settings
from airflow_audit_listener.model.snapshots import RunRef
from airflow_audit_listener.watch.sink import WatchSink

DAGS, LOOKS, PAUSE, HOUR = 5000, 10, 30, timedelta(hours=1)
top = clock = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
numbers = itertools.count(10**7)
NEW_RUNS = """
    INSERT INTO dag_run (id, dag_id, run_id, run_type, state, logical_date, data_interval_start,
        data_interval_end, run_after, queued_at, start_date, log_template_id)
"""


class Clock(datetime):
    @classmethod
    def now(cls, tz=None):
        return clock


def sql(statement, **values):
    with engine().begin() as db:
        result = db.execute(text(statement), values)
        return result.all() if result.returns_rows else None


def copy(table, **changes):
    names = [column["name"] for column in inspect(engine()).get_columns(table)]
    values = ({"dag_id": "'d' || n"} | changes).get
    sql(
        f"INSERT INTO {table} ({', '.join(names)}) SELECT {', '.join(values(c, c) for c in names)} "
        f"FROM {table}, generate_series(0, {DAGS - 1}) AS n WHERE dag_id = 'model'"
    )


def run(dag, seconds, step):
    """The run of this hour, with 20 tasks. If it ends, one of them has written rows."""
    number, dag_id = next(numbers), f"d{dag}"
    run_id, state = f"n{number}", "success" if seconds else "running"
    sql(
        f"{NEW_RUNS} VALUES (:id, :dag, :run, 'scheduled', :state, :a, :a, :b, :b, :at, :at, 1)",
        id=number, dag=dag_id, run=run_id, state=state, a=top - HOUR, b=top, at=clock,
    )  # fmt: skip
    dates = {
        "logical_date": top - HOUR,
        "data_interval_start": top - HOUR,
        "data_interval_end": top,
    }
    made = rows(dag_id, run_id, None, clock, seconds, run_type="scheduled", **dates)
    for task in range(20):
        size = 1000 if step and not task else None
        made += rows(
            dag_id, run_id, f"t{task}", clock, seconds or task or None, rows_written=size, **dates
        )
    with lease.writing(None) as db:
        journal.append(db, RunRef(number, dag_id, run_id), made, is_open=not seconds)
    if step:
        sql(
            "INSERT INTO audit_load (series, attempt_id, run_key, moment, rows_written, is_judged) "
            "SELECT :series, 'old', 'old', :last - n * :step, 900 + 200 * random(), TRUE "
            "FROM generate_series(1, 126 * 86400 / :step) AS n",
            series=int(ids.digest("airflow", dag_id, "t0", -1)[:15], 16),
            last=int((top - HOUR).timestamp()),
            step=step,
        )


def cpu():
    pids = sql(
        "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND usename <> ''"
    )
    return time.process_time(), sum(sum(psutil.Process(pid).cpu_times()[:2]) for (pid,) in pids)


def measure(name, steps=(), *, has_scheduler=True):
    """`steps` has, for each run that ends between two looks, the seconds since its last load."""
    global clock
    ours = theirs = 0
    for _ in range(LOOKS):
        clock += timedelta(seconds=PAUSE)
        for step in steps:
            run(next(dags), 1, step)
        sql("UPDATE audit_lease SET swept_at = :at", at=clock)
        if has_scheduler:
            sql("UPDATE job SET latest_heartbeat = :at", at=clock)
        before = cpu()
        sink.send_due(hurried=True)
        after = cpu()
        ours, theirs = ours + after[0] - before[0], theirs + after[1] - before[1]
    ((opened,),) = sql("SELECT COUNT(*) FROM audit_incident")
    shares = (f"{seconds / LOOKS / PAUSE:.2%}" for seconds in (ours, theirs))
    print("- {}: courier {}, database {}; {} incidents".format(name, *shares, opened))


migrate.upgrade()
sql("UPDATE dag SET next_dagrun_create_after = :at", at=top + HOUR)
copy("dag")
copy("dag_version", id="md5('v' || n)::uuid")
copy("serialized_dag", id="gen_random_uuid()", dag_version_id="md5('v' || n)::uuid")
sql(
    f"{NEW_RUNS} SELECT n, 'd' || n % {DAGS}, 'old' || n, 'scheduled', 'success', "
    f"a, a, b, b, b, b, 1 FROM generate_series(0, {sys.argv[1]} - 1) AS n, "
    f"LATERAL (SELECT :top - (n / {DAGS} + 1) * "
    "interval '1 hour' AS b) AS x, LATERAL (SELECT b - interval '1 hour' AS a) AS y",
    top=top,
)
sql(
    "INSERT INTO job (job_type, state, start_date) VALUES ('SchedulerJob', 'running', :at)",
    at=top - HOUR,
)
sql("ANALYZE")
events.datetime = Clock
sink, dags = WatchSink(Settings(), lease.claim("me", top)), itertools.count()
measure("the first looks")
sql("UPDATE audit_dag SET steady_since = :at, watched_since = :at", at=top - 9 * HOUR)
sink = WatchSink(sink.settings, sink.term)
measure("idle")
for _ in range(500):
    run(next(dags), None, None)
clock += timedelta(minutes=11)
sql("ANALYZE")
measure("with 500 long runs going")
measure("and 1,000 hourly and 4,000 daily DAGs, each with a load", [3600] * 8 + [86400] * 2)
measure("and 5,000 hourly DAGs, each with a load", [3600] * 42)
clock += HOUR
measure("with no scheduler, all missed", has_scheduler=False)
measure("and after that", has_scheduler=False)
