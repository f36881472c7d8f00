"""What watching 5,000 DAGs costs the courier and the database, as Airflow's history grows."""

from notices import run_script

_DAG = """
from datetime import datetime
from airflow.sdk import DAG, task
from airflow.timetables.interval import CronDataIntervalTimetable

hourly = CronDataIntervalTimetable("0 * * * *", "UTC")
mail = {"email": "team@example.com"}
with DAG("model", schedule=hourly, start_date=datetime(2026, 1, 1), default_args=mail):
    for n in range(20):
        task(task_id=f"t{n}")(lambda: None)()
"""


def cost(new_site):
    for history in (100_000, 1_000_000):
        with new_site() as site:
            (site.home / "dags" / "dags.py").write_text(_DAG)
            site.prepare()
            lines = run_script(site, "watched.py", str(history))
            print(
                f"{history:,} old runs", *(one for one in lines if one.startswith("- ")), sep="\n"
            )
