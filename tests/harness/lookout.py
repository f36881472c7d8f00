"""The watcher on a fake clock, over Airflow's tables as a scheduler would leave them."""

import itertools
import uuid
from datetime import timedelta

from airflow_audit_listener.journal import cursors, lease

from .carrier import Carrier
from .history import append, at, rows
from .office import Office

TEAM = "team@example.com"


def cron(expression, zone="UTC", kind="interval.CronDataIntervalTimetable", **more):
    about = {"expression": expression, "timezone": zone, **more}
    return {"__type": f"airflow.timetables.{kind}", "__var": about}


class Lookout(Office):
    def __init__(self, monkeypatch, airflow):
        super().__init__(monkeypatch)
        self.airflow, self._runs, self.has_scheduler = airflow, itertools.count(1), True
        airflow.change("dag", {})
        airflow.insert("job", job_type="SchedulerJob", state="running", start_date=at(day=-9))

    def restart(self):
        self.watch = None
        super().restart()
        self.watch = Carrier("watch", self.term, self.settings)
        self.watch.feeder = None
        return self.wait(0)

    def wait(self, seconds, looks=2):
        for _ in range(looks if self.watch else 0):
            self.now += timedelta(seconds=seconds / looks)
            if self.has_scheduler:
                self.airflow.change("job", {}, latest_heartbeat=self.now)
            with lease.writing(self.term, swept_at=self.now) as db:
                cursors.change(db, "watch", flush_requested=True)
            assert self.watch.round().last_error is None
            super().wait(0)
        return self

    def restart_scheduler(self):
        self.has_scheduler = True
        self.airflow.change("job", {}, start_date=self.now)

    def add_dag(self, dag_id="d", timetable=None, tasks=None, **more):
        flags = dict.fromkeys(("is_paused", "is_stale", "has_import_errors"), False)
        place = {"bundle_name": "b", "relative_fileloc": f"{dag_id}.py", "max_active_runs": 1}
        self.airflow.insert("dag", dag_id=dag_id, **flags | place | more)
        self.deploy(dag_id, timetable, tasks)

    def deploy(self, dag_id="d", timetable=None, tasks=None):
        timetable = timetable or cron("0 * * * *")
        listed = [
            {"task_id": t, "owner": t, "email": to} for t, to in (tasks or {"t": TEAM}).items()
        ]
        data = {"dag": {"tasks": listed, "timetable": timetable, "timezone": "UTC"}}
        times = {"created_at": self.now, "last_updated": self.now}
        version = {"id": uuid.uuid4(), "dag_hash": uuid.uuid4().hex}
        self.airflow.insert("serialized_dag", dag_id=dag_id, data=data, **times, **version)
        self.set(dag_id, timetable_summary=str(timetable["__var"]))

    def set(self, dag_id="d", **values):
        self.airflow.change("dag", {"dag_id": dag_id}, **values)

    def begin(self, start, end, dag_id="d", run_type="scheduled", state="running", next_due=None):
        """A run of that interval, in seconds since T0. Returns a function that ends it."""
        run_id, began = f"n{next(self._runs)}", self.now
        dates = {"data_interval_start": at(start), "data_interval_end": at(end)}
        dates |= {"logical_date": at(start), "run_type": run_type}
        started = began if state == "running" else None
        own = {"id": int(run_id[1:]), "dag_id": dag_id, "run_id": run_id}
        self.airflow.insert(
            "dag_run", **own, **dates, state=state, queued_at=began, start_date=started
        )
        next_due = at(next_due or 2 * end - start)
        if run_type == "scheduled":
            self.set(dag_id, next_dagrun_create_after=next_due)

        def events(task_id, seconds=None, **fields):
            return rows(dag_id, run_id, task_id, began, seconds, **dates, **fields)

        if started:
            append(events(None, next_due_at=next_due) + events("t"))

        def finish(status="SUCCESS", size=None):
            self.airflow.change("dag_run", own, state=status.lower())
            seconds = (self.now - began).total_seconds()
            of_task = events("t", seconds, status=status, rows_written=size)
            of_run = events(None, seconds, status=status, next_due_at=next_due, queued_sec=1)
            append([of_task[1], of_run[1]], is_open=False)
            return self

        return finish

    def hours(self, first, last, dag_id="d", takes=60):
        """Hourly runs, each on time."""
        for hour in range(first, last + 1):
            self.now = max(self.now, at(3600 * hour))
            finish = self.begin(3600 * (hour - 1), 3600 * hour, dag_id)
            self.now += timedelta(seconds=takes)
            finish().wait(0, looks=1)
        return self

    def states(self):
        return [(one.kind, one.ending if one.resolved_at else "open") for one in self.stored()]
