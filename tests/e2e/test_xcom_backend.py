import pytest
from harness import oracle

from airflow_audit_listener.demo.sandbox import wait_until


@pytest.mark.breadth
def test_a_backend_that_raises_on_foreign_values_never_sees_a_hand_over(new_site):
    env = {
        "AIRFLOW__CORE__XCOM_BACKEND": "strict_xcom.StrictXCom",
        "AIRFLOW__AUDIT__EMBEDDED_COURIER": "False",  # so that no hand-over is taken away in time
    }
    with new_site("simple", **env) as site:
        site.up().audit("flush")
        site.trigger("busy")
        wait_until(
            lambda: site.sql("SELECT 1 FROM dag_run WHERE state = 'failed'"), "the run's end"
        )
        site.start("courier", "airflow-audit", "courier")
        site.wait_for_runs("busy")
        site.wait_for_delivery()
        assert site.story("busy")["work[1]"] == "1 RUNNING, 1 FAILED+retry, 2 RUNNING, 2 SUCCESS"
        assert site.end_of("busy", "first").cpu_sec is not None
        assert "number 0 broke" in site.mailbox.about("busy")[0].html
        oracle.assert_snowflake_matches_airflow(site)
