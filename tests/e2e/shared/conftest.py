"""One Airflow for the stories that need no settings of their own. Each keeps to its own DAGs."""

import json

import pytest
from harness import oracle

CANARY = "Kx9f3b-canary-Zq7-secret"


@pytest.fixture(scope="package")
def airflow(new_site, database, tmp_path_factory):
    tasks_own = database.new_database(tmp_path_factory.mktemp("tasks"))
    env = {
        "AIRFLOW_CONN_PG": tasks_own.replace("postgresql+psycopg2", "postgres"),
        "AIRFLOW_CONN_FS_DEFAULT": "fs://",
        "AIRFLOW_CONN_SECRET": json.dumps({"conn_type": "generic", "password": CANARY}),
        "AIRFLOW__CORE__PARALLELISM": "8",
        "AIRFLOW__SCHEDULER__ALLOWED_RUN_ID_PATTERN": "^.+$",
        # The default layout makes a folder name longer than file systems allow.
        "AIRFLOW__LOGGING__LOG_FILENAME_TEMPLATE": "{{ ti.dag_id }}/{{ ti.run_id }}/"
        "{{ ti.task_id }}/{{ ti.map_index }}-{{ try_number|default(ti.try_number) }}.log",
        "OTEL_METRIC_EXPORT_INTERVAL": "4000",
    }
    with new_site(
        "awkward", "by_hand", "endings", "traced", "causes", "touches", "changed", **env
    ) as site:
        yield site.up(triggerer=True)
        site.wait_for_delivery()
        oracle.assert_snowflake_matches_airflow(site)
        oracle.assert_traces_are_connected(site.collector.spans)
