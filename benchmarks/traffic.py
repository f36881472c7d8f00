"""Writes Airflow's rows as its scheduler and workers would. So many real tasks would take hours."""

import itertools
import json
import time
import uuid
from collections import deque

from cryptography.fernet import Fernet
from harness.databases import engine_for
from sqlalchemy import text

from airflow_audit_listener.host import keys
from airflow_audit_listener.model.notes import Note

_DAG = """
from airflow.sdk import DAG, task

with DAG("model", default_args={"email": "team@example.com"}):
    tasks = [task(task_id=f"t{n}")(lambda: None)() for n in range(10)]
    for first, second in zip(tasks, tasks[1:]):
        first >> second
"""
_COPY = """
    INSERT INTO {0} SELECT (jsonb_populate_record({0}, jsonb_build_object('dag_id', 'dag_' || n,
        'id', gen_random_uuid(), 'dag_version_id', md5(n::text)::uuid) || {1})).*
    FROM {0}, generate_series(0, :dags - 1) AS n WHERE dag_id = 'model'
"""
_NEW_RUN = """
    INSERT INTO dag_run (dag_id, run_id, run_type, triggered_by, state, run_after, queued_at, start_date,
        updated_at, logical_date, data_interval_start, data_interval_end, log_template_id,
        created_dag_version_id, context_carrier)
    VALUES ('dag_' || :dag, :run, 'scheduled', 'TIMETABLE', 'running', now(), now(), now(), now(), now(), now(),
        now(), 1, md5(:dag)::uuid, :carrier) RETURNING id
"""
_NEW_ATTEMPTS = """
    INSERT INTO task_instance (id, dag_id, run_id, task_id, region_index, try_number, pool, pool_slots, queue,
        operator, updated_at, dag_version_id, context_carrier)
    SELECT gen_random_uuid(), 'dag_' || :dag, :run, 't' || t, n, 0, 'default_pool', 1, 'default', 'PythonOperator',
        now() - interval '5 min', md5(:dag)::uuid, :carrier
    FROM generate_series(0, 9) AS t, generate_series(:first, :last) AS n ORDER BY t, n RETURNING id
"""
_START = """
    UPDATE task_instance SET state = 'running', try_number = 1, pid = 1, hostname = 'worker-1', queued_dttm = now(),
        start_date = now(), updated_at = now() WHERE id = :id
"""
_END = (
    "UPDATE task_instance SET state = :state, end_date = now(), updated_at = now() WHERE id = :id"
)
_END_RUN = "UPDATE dag_run SET state = :state, end_date = now(), updated_at = now() WHERE id = :id"
_HINT = """
    INSERT INTO audit_inbox (dag_id, run_id, note_key, body, created_at) VALUES (:dag, :run, :key, :body, now())
"""
_FAILS_EVERY = 97  # runs, in their last task


class Traffic:
    """Runs of a chain of ten tasks, each with `width` expansions."""

    def __init__(self, site, dags, width=1):
        (site.home / "dags" / "dags.py").write_text(_DAG)
        site.prepare()
        site.audit("flush")
        own_id = "jsonb_build_object('id', md5(n::text)::uuid)"
        for table, more in (("dag", "'{}'"), ("dag_version", own_id), ("serialized_dag", "'{}'")):
            site.sql(_COPY.format(table, more), dags=dags)
        self._db, self._dags, self._width = engine_for(site.database_url).connect(), dags, width
        self._fernet = Fernet(site.env["AIRFLOW__CORE__FERNET_KEY"])
        self._numbers, self._runs, self.ended = itertools.count(1), deque(), 0

    def begin(self, runs, steps):
        """Each has taken that many steps, or as many as a function of its number says."""
        for number in range(runs):
            self._runs.append(run := self._run())
            for _ in range(steps(number)):
                next(run)
        self._sql("ANALYZE")

    def flow(self, per_second, seconds):
        """An attempt takes two steps. Returns how many have ended."""
        began, before = time.monotonic(), self.ended
        for step in range(int(2 * per_second * seconds)):
            time.sleep(max(0, began + step / per_second / 2 - time.monotonic()))
            if not next(self._runs[0], False):
                self._runs[0] = self._run()
                next(self._runs[0])
            self._runs.rotate(-1)
        return self.ended - before

    def _sql(self, statement, **values):
        result = self._db.execute(text(statement), values)
        return result.scalars().all() if result.returns_rows else None

    def _run(self):
        number = next(self._numbers)
        dag, run_id = str(number % self._dags), f"scheduled__2027-01-01T00:00:00.{number:06}+00:00"
        carrier = {"traceparent": f"00-{uuid.uuid4().hex}-{uuid.uuid4().hex[:16]}-01"}
        shared = {
            "dag": dag,
            "run": run_id,
            "carrier": json.dumps({"__type": "dict", "__var": carrier}),
        }
        first, last = (0, self._width - 1) if self._width > 1 else (-1, -1)
        (run,) = self._sql(_NEW_RUN, **shared)
        attempts = self._sql(_NEW_ATTEMPTS, first=first, last=last, **shared)

        def hint(state):
            key, body = keys.of_run(run, 0, state), Note("hint", state=state).encode()
            self._sql(_HINT, dag=f"dag_{dag}", run=run_id, key=key, body=body)

        hint("running")
        for attempt in attempts:
            self._sql(_START, id=attempt)
            yield True
            error = "KeyError" if attempt == attempts[-1] and not number % _FAILS_EVERY else None
            state = "failed" if error else "success"
            note = Note("end", error, wall_sec=1, made_at=time.time(), cpu_sec=0.1, peak_rss_mb=150)
            key = (
                keys.variable_prefix(f"dag_{dag}", run_id)
                + "0"
                + keys.of_attempt(attempt, "", 0, 0)
            )
            self._sql(
                "INSERT INTO variable (key, val, is_encrypted) VALUES (:key, :val, true)",
                key=f"{key}-{time.time_ns()}",
                val=self._fernet.encrypt(note.encode().encode()).decode(),
            )
            self._sql(_END, id=attempt, state=state)
            self.ended += 1
            if attempt != attempts[-1]:
                yield True
        self._sql(_END_RUN, id=run, state=state)
        hint(state)
        yield True
