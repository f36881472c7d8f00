"""Kills at seeded random moments, while runs keep coming."""

import itertools
import random
import time
from contextlib import suppress

import psutil
import pytest
from harness import oracle

from airflow_audit_listener.host.sandbox import wait_until

KILLS = 50


@pytest.mark.soak
def test_no_row_is_lost_or_doubled(new_site):
    chance = random.Random(20)
    env = {
        "AIRFLOW__SCHEDULER__SCHEDULER_HEALTH_CHECK_THRESHOLD": "15",
        "AIRFLOW__SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": "5",
        "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "30",
    }
    with new_site("simple", **env) as site:
        site.up()
        runs = itertools.count(1)
        for kill in range(1, KILLS + 1):
            courier = site.courier()
            output = site.home / "scheduler.out"
            wait_until(lambda: f"(pid {courier.pid})" in output.read_text(), "the courier")  # noqa: B023
            site.trigger("busy", run_id=f"r{(total := next(runs))}")
            time.sleep(chance.uniform(0, 5))  # the moment of the kill, not a wait for anything
            with suppress(psutil.NoSuchProcess):
                courier.kill()
                courier.wait(10)
            if kill % 4 == 0:
                site.kill("scheduler")
                site.sql("UPDATE audit_lease SET holder = NULL")  # skips the 20 s until it lapses
                site.start_scheduler()
        site.wait_for_runs("busy", ends=total)
        site.wait_for_delivery()
        oracle.assert_snowflake_matches_airflow(site)
        oracle.assert_traces_are_connected(site.collector.spans)
        mailed = {mail.subject.split()[2] for mail in site.mailbox.about("busy")}
        assert mailed == {f"r{number}:" for number in range(1, total + 1)}
        assert site.audit_json("verify") == []
        print(f"{total} runs, {len(site.events())} events, {len(site.mailbox.mails)} mails")
