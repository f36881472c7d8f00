"""DAGs that go wrong without failing."""

from datetime import UTC, datetime, timedelta

from airflow.timetables.interval import DeltaDataIntervalTimetable
from airflow.timetables.trigger import CronTriggerTimetable
from kit import HOME, DateTimeSensorAsync, EmptyOperator, gate, new_dag, task, waits

from airflow_audit_listener import record

LONG_AGO = datetime(2026, 1, 1, tzinfo=UTC)
LATER = {"is_paused_upon_creation": True, "max_active_runs": 1}
EVERY_10_S = {"start_date": LONG_AGO, "catchup": False, **LATER}

with new_dag("blocked", schedule=DeltaDataIntervalTimetable(timedelta(seconds=10)), **EVERY_10_S):
    waits("extract", "blocked")

for name in ("ticks", "tocks"):
    with new_dag(
        name, schedule=CronTriggerTimetable("* * * * * */10", timezone="UTC"), **EVERY_10_S
    ):
        EmptyOperator(task_id="tick")

# Its next run is half a day away, whenever the test runs.
born = datetime.fromtimestamp(int((HOME / "passwords.json").stat().st_mtime), UTC)
three_days = {"start_date": born - timedelta(days=3.5), "catchup": True}
with new_dag("catches_up", schedule=timedelta(days=1), **three_days, **LATER):
    waits("extract", "catches_up")

with new_dag("hangs"):

    @task
    def extract(run_id=None):
        if run_id == "hung":
            gate("hung")

    extract()

with new_dag("senses"):

    @task.sensor(mode="reschedule", poke_interval=2)
    def arrived(run_id=None):
        return run_id != "hung" or (HOME / "gate-senses").exists()

    arrived()

with new_dag("defers"):
    soon = "{{ macros.datetime.now().astimezone() + macros.timedelta(seconds=2) }}"
    DateTimeSensorAsync(
        task_id="arrived",
        target_time="{% if run_id == 'hung' %}2099-01-01{% else %}" + soon + "{% endif %}",
    )

with new_dag("loads", max_active_runs=1):

    @task
    def load(dag_run=None):
        record(rows=dag_run.conf["rows"])

    load()
