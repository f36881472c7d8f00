"""Secrets, and text that breaks careless code."""

import json
import logging
import shelve
import threading
import time
from dataclasses import dataclass

from kit import HOME, Asset, fails, get_connection, new_dag, task
from opentelemetry import metrics, trace

from airflow_audit_listener import instrument_task_context, record

AWKWARD = (
    "nul\x00 lone\ud800 emoji😀 'single' \"double\" $word %s ? \\ <script>\r\nBcc: x@example.com"
)


def canary():
    return get_connection("secret").password


@dataclass
class Login:
    user: str
    password: str


with new_dag("leaks"):

    @task
    def in_colour():
        coloured = f"\x1b[01;31m{canary()[:9]}\x1b[m{canary()[9:]}"
        print(f"grep found {coloured}")
        raise ValueError(f"grep said: {coloured}")

    @task
    def in_metrics():
        meter = metrics.get_meter(f"meter of {canary()}")
        meter.create_counter("logins", description=canary()).add(1, {"dsn": canary()})
        meter.create_histogram("waits").record(1, {"password": "hunter22"})
        record(login=Login("etl", "hunter22"))

    @task
    def in_chain():
        logging.getLogger("airflow.task").info("logging in with %s", canary())
        try:
            raise PermissionError(f"login with {canary()} was denied")
        except PermissionError as error:
            raise RuntimeError(f"gave up on {canary()}") from error

    @task
    def across_the_cut(before):
        raise RuntimeError("x" * before + canary() + "y" * 100)

    @task
    def in_facts(ti=None):
        ti.task.inlets.append(Asset(f"https://lake/orders?key={canary()}"))
        record(
            rows=1200, source=f"s3://{canary()}/x", nested={"list": [canary()]}, password="hunter22"
        )

    @task
    def in_spans():
        with instrument_task_context() as attempt:
            attempt.set_attribute("dsn", canary())
            attempt.add_event(f"used {canary()}", {"as": canary()})
        tracer = trace.get_tracer(f"tracer of {canary()}")
        with tracer.start_as_current_span(f"query {canary()}", attributes={"dsn": [canary()]}):
            raise RuntimeError(f"bad password {canary()}")

    in_colour(), in_metrics()
    in_chain(), in_facts(), in_spans(), across_the_cut.expand(before=[980, 3980])

with new_dag("d" * 240):  # Airflow 2 adds a prefix, within the same limit of 250

    @task(task_id="t" * 250)
    def awkward():
        record(text=AWKWARD, nan=float("nan"), huge=10**400, odd=object)
        raise ValueError(AWKWARD.replace("\ud800", "\x07"))  # Airflow dies logging a surrogate

    awkward()

with new_dag("huge"):

    class Huge(Exception):
        """Airflow logs the error before any hook, and would spend minutes on 50 MB."""

        def __str__(self):
            ours = threading.current_thread().name.startswith("audit")
            return "z" * (50_000_000 if ours else 10)

    @task
    def huge():
        raise Huge

    @task
    def forges(ti=None):
        lies = {"state": "failed", "error_type": "forged", "error_message": "forged"}
        note = dict.fromkeys(("error_site", "traceback")) | lies | {"kind": "end", "span": {}}
        odd = {"details": {"query_ids": "forged", "forged": 1}}
        ti.xcom_push("forged", "no hand-over")
        for number, text in enumerate(['{"kind": "end", "cpu_sec": []', json.dumps(note | odd)]):
            ti.xcom_push(f"audit-handover-{ti.try_number}-9{number}-forged", text)

    huge(), forges()

with new_dag("unruly"):

    class Slow:
        def __str__(self):
            time.sleep(3600)

    @task
    def exits():
        record(rows=5)
        exit(4)  # unlike sys.exit, it closes standard input

    @task
    def closed_fact():
        with shelve.open(f"{HOME}/cache") as cache:
            record(cache=cache, rows=5)
        raise ValueError("the real error")

    @task
    def slow_fact():
        record(thing=Slow(), rows=5)
        raise ValueError("the real error")

    exits(), closed_fact(), slow_fact()

with new_dag("slash"):
    fails("breaks")

with new_dag("queries"):
    from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator

    SQLExecuteQueryOperator(task_id="two", conn_id="warehouse", sql=["SELECT 1", "SELECT 2"])
