"""Kills at seeded random moments, while runs keep coming."""

import random
import re
import time

import pytest
from harness import oracle

from airflow_audit_listener.demo.sandbox import wait_until

KILLS = 50
SETTINGS = {
    "AIRFLOW__AUDIT__EMBEDDED_COURIER": "False",  # a scheduler would slow down its restarts
    "AIRFLOW__SCHEDULER__SCHEDULER_HEALTH_CHECK_THRESHOLD": "10",
    "AIRFLOW__SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": "3",
    "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "20",
}


def start_courier(site):
    output = site.home / "courier.out"
    output.write_text("")
    site.start("courier", "airflow-audit", "courier")
    wait_until(lambda: " leads" in output.read_text(), "the courier to lead")


@pytest.mark.soak
@pytest.mark.parametrize("ingest", ["merge", "streaming"])
def test_no_row_is_lost_or_doubled(new_site, ingest):
    chance = random.Random(20)
    runs = []
    with new_site("simple", ingest=ingest, **SETTINGS) as site:
        start_courier(site.up())
        for kill in range(KILLS):
            if kill % 2 == 0:
                runs.append(f"r{kill}")
                site.trigger("busy", run_id=runs[-1])
            time.sleep(chance.uniform(0, 2))  # the moment of the kill, not a wait for anything
            site.kill("courier")
            if kill % 10 == 4:
                site.kill("scheduler")
                site.start_scheduler()
            site.sql("UPDATE audit_lease SET holder = NULL")  # skips the 20 s until it lapses
            start_courier(site)
        site.wait_for_runs("busy", ends=len(runs))
        site.wait_for_delivery()
        oracle.assert_snowflake_matches_airflow(site)
        assert site.audit_json("verify") == []
        oracle.assert_traces_are_connected(site.collector.spans)
        texts = " ".join(mail.text for mail in site.mailbox.mails)  # some are in summaries
        assert set(re.findall(r"\br\d+\b", texts)) == set(runs)
        print(f"{len(runs)} runs, {len(site.events())} events, {len(site.mailbox.mails)} mails")
