"""Where a hand-over waits on Airflow 3."""

import pytest
from harness import VERSION

from airflow_audit_listener.demo.sandbox import wait_until

pytestmark = [pytest.mark.breadth, pytest.mark.skipif(VERSION < (3, 0), reason="in the inbox")]
BACKEND = "airflow.secrets.local_filesystem.LocalFilesystemBackend"


def test_only_figures_go_by_variable_and_only_where_that_is_cheap(new_site):
    with new_site("simple", AIRFLOW__AUDIT__EMBEDDED_COURIER="False") as site:
        xcom = "xcom_v2" if VERSION >= (3, 4) else "xcom"

        def wait_for(*counts):
            query = "SELECT 1 FROM {} AS t WHERE t.key LIKE 'audit-handover-%'"
            tables = ("variable", xcom)
            wait_until(
                lambda: tuple(len(site.sql(query.format(t))) for t in tables) == counts, counts
            )

        site.up().trigger("good", "bad")
        wait_for(2, 1)
        site.run("airflow", "dags", "test", "good")
        wait_for(2, 3)
        site.kill("scheduler")
        site.start_scheduler(AIRFLOW__SECRETS__BACKEND=BACKEND)
        site.trigger("good", run_id="r2")
        wait_for(2, 5)
        site.audit("flush")
        site.audit("backfill", "--since", "1d")
        wait_for(0, 0)
        ends = [e for e in site.events() if e.task_id and e.phase == "END" and e.started_at]
        assert [event.cpu_sec is not None for event in ends] == [True] * 7
