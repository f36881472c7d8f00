"""Attempts that the scheduler gives up on."""

import pytest
from harness import VERSION, oracle

HEARTBEAT = (
    "TASK_INSTANCE_HEARTBEAT_TIMEOUT" if VERSION >= (3, 0) else "SCHEDULER_ZOMBIE_TASK_THRESHOLD"
)
CHECK = f"{HEARTBEAT}_DETECTION_INTERVAL" if VERSION >= (3, 0) else "ZOMBIE_DETECTION_INTERVAL"
SHORT_TIMERS = {
    "AIRFLOW__CORE__EXECUTOR": "lossy_executor.LossyExecutor",
    "AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT": "10",
    "AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT_CHECK_INTERVAL": "2",
    "AIRFLOW__SCHEDULER__NUM_STUCK_IN_QUEUED_RETRIES": "0",
    f"AIRFLOW__SCHEDULER__{HEARTBEAT}": "12",
    f"AIRFLOW__SCHEDULER__{CHECK}": "2",
}

pytestmark = pytest.mark.breadth


@pytest.fixture(scope="module")
def site(new_site):
    with new_site("timeouts", **SHORT_TIMERS) as site:
        site.up().trigger("stuck_in_queue", "silent_worker")
        task = site.reached("frozen")
        supervisor = task.parent()
        supervisor.suspend()
        site.wait_for_runs("stuck_in_queue", "silent_worker")
        supervisor.resume()
        site.wait_for_delivery()
        yield site


def test_a_task_that_dies_in_the_queue_has_no_start_and_is_mailed(site):
    assert site.story("stuck_in_queue") == {"lost": "1 FAILED"}
    assert site.end_of("stuck_in_queue", "lost").error_type == "QueueTimeout"
    (mail,) = site.mailbox.about("stuck_in_queue")
    assert "No log: the attempt never started" in mail.html


def test_a_task_whose_heartbeat_stops_is_failed_with_that_cause(site):
    assert site.story("silent_worker") == {"frozen": "1 RUNNING, 1 FAILED"}
    assert site.end_of("silent_worker", "frozen").error_type == "HeartbeatTimeout"
    assert len(site.mailbox.about("silent_worker")) == 1
    oracle.assert_snowflake_matches_airflow(site)
