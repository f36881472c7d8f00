"""Airflow's own tables, filled by hand. What Airflow really writes there is for `e2e` to prove."""

import json
import uuid

from sqlalchemy import Column, MetaData, Table

from airflow_audit_listener.host.tables import models
from airflow_audit_listener.model.events import now
from airflow_audit_listener.model.snapshots import RunRef

_NEEDED = (
    "dag dag_run task_instance task_reschedule dynamic_region log serialized_dag variable "
    "import_error job connection slot_pool dag_version backfill hitl_detail"
)


def create(db, *names):
    """Without their constraints, so that a test names only the columns that it cares about."""
    metadata = MetaData()
    for name in names:
        columns = (
            Column(c.name, c.type, unique=c.unique, primary_key=c.name == "id" and c.primary_key)
            for c in models.dag_run.metadata.tables[name].c
        )
        Table(name, metadata, *columns)
    metadata.create_all(db)
    return metadata.tables


class AirflowTables:
    def __init__(self, engine):
        self._engine, self._tables = engine, create(engine, *_NEEDED.split(), models.xcom.name)

    def insert(self, table, **values):
        with self._engine.begin() as db:
            return db.execute(self._tables[table].insert().values(values)).inserted_primary_key

    def change(self, table, where, **values):
        """With no values, the rows are deleted."""
        rows = self._tables[table]
        with self._engine.begin() as db:
            db.execute(
                (rows.update().values(values) if values else rows.delete()).filter_by(**where)
            )

    def update(self, table, ref, **values):
        self.change(table, {"dag_id": ref.dag_id, "run_id": ref.run_id}, **values)

    def add_run(self, run_id, state="running", at=None, dag_id="d", tasks=("t",), **more):
        at = at or now()
        shared = {"dag_id": dag_id, "run_id": run_id, "state": state, "start_date": at}
        shared |= {"updated_at": at, "end_date": None if state == "running" else at}
        (dag_run_id,) = self.insert("dag_run", clear_number=0, queued_at=at, **shared, **more)
        for task_id in tasks:
            place = {"task_id": task_id, "try_number": 1, "region_id": uuid.UUID(int=0)}
            place |= {"region_index": -1, "working_set": True, "id": uuid.uuid4()}
            self.insert("task_instance", pid=1, **shared, **place)
        return RunRef(dag_run_id, dag_id, run_id)

    def log(self, event, request, dag_id="d", run_id="r", task_id=None, user="bob"):
        extra = request if isinstance(request, str) else json.dumps(request)
        place = {"dag_id": dag_id, "run_id": run_id, "task_id": task_id}
        self.insert("log", dttm=now(), event=event, owner=user, extra=extra, **place)
