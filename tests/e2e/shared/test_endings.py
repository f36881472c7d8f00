"""Attempts that end with no hook, or with hooks that mislead."""

import pytest
from harness import VERSION, oracle
from harness.site import as_data, utc

from airflow_audit_listener.demo.sandbox import wait_until

RAN, FAILED = "1 RUNNING, 1 SUCCESS", "1 RUNNING, 1 FAILED"
OPTIONAL = {"loops": (3, 4), "approval": (3, 1)}


@pytest.fixture(scope="module")
def site(airflow):
    site = airflow
    site.trigger("times_out", "stops_fast")
    site.reached("bystander")
    site.open_gate("stops_fast")
    dags = ["deferrals", "exits", "skips", "setup_teardown", "producer"]
    dags += [dag_id for dag_id, since in OPTIONAL.items() if since <= VERSION]
    site.trigger(*dags)
    dates = ("2024-01-01", "2024-01-02")
    if VERSION >= (3, 0):
        site.run(
            "airflow",
            "backfill",
            "create",
            "--dag-id",
            "daily",
            "--from-date",
            dates[0],
            "--to-date",
            dates[1],
        )
    else:
        site.run("airflow", "dags", "backfill", "daily", "-s", dates[0], "-e", dates[1])
    if "approval" in dags:
        waiting = "SELECT 1 FROM task_instance WHERE task_id = 'approve' "
        waiting += "AND state IN ('deferred', 'awaiting_input')"
        wait_until(lambda: site.sql(waiting), "the approval to wait")
        site.wait_for_story("approval", "approve", "1 RUNNING")
        path = "/dags/approval/dagRuns/r1/taskInstances/approve/-1/hitlDetails"
        site.api("PATCH", path, {"chosen_options": ["Approve"]})
    site.wait_for_runs(*dags, "times_out", "stops_fast", "consumer", "started")
    site.wait_for_runs("daily", ends=2)
    site.wait_for_delivery()
    return site


def test_rows_and_traces_match_airflow(site):
    oracle.assert_snowflake_matches_airflow(site)
    oracle.assert_traces_are_connected(site.collector.spans)


@pytest.mark.parametrize(
    "task_id", ["sigkill", "hard_exit", "system_exit", "too_slow", "gives_up", "bad_template"]
)
def test_a_task_that_dies_has_one_end_an_error_span_and_a_place_in_the_mail(site, task_id):
    assert site.story("exits")[task_id] == FAILED
    assert site.end_of("exits", task_id).error_message
    assert [bool(s.error) for s in site.spans("exits") if s.name == f"exits.{task_id}"] == [True]
    (mail,) = site.mailbox.about("exits")
    assert task_id in mail.html


def test_errors_are_the_real_ones_where_the_task_could_tell(site):
    assert site.end_of("exits", "too_slow").error_type == "AirflowTaskTimeout"
    assert site.end_of("exits", "bad_template").error_type == "UndefinedError"


@pytest.mark.skipif(VERSION == (3, 0), reason="Airflow 3.0 does not retry a killed task")
def test_a_killed_try_and_its_retry_are_two_attempts(site):
    assert site.story("exits")["sigkill_once"] == "1 RUNNING, 1 FAILED+retry, 2 RUNNING, 2 SUCCESS"
    assert site.end_of("exits", "sigkill_once", 1).cause == site.end_of("exits", "sigkill").cause


def test_a_kill_is_suggested_only_where_the_log_shows_one(site):
    killed, left = site.end_of("exits", "sigkill"), site.end_of("exits", "hard_exit")
    assert (killed.error_type, "SIGKILL" in killed.error_message) == ("Killed", True)
    assert (left.error_type, "exit code 1" in left.error_message) == ("ProcessExited", True)


def test_what_never_ran_has_an_end_and_no_start(site):
    assert site.story("skips") == {
        **dict.fromkeys(["branch", "taken", "short_circuit", "no_items"], RAN),
        **dict.fromkeys(["after_skip", "not_taken", "cut_off", "each"], "0 SKIPPED"),
        "skips_itself": "1 RUNNING, 1 SKIPPED",
        "breaks": FAILED,
        "upstream_failed": "0 UPSTREAM_FAILED",
        "empty": "1 SUCCESS",
    }
    assert site.end_of("skips", "skips_itself").source == "listener"


def test_deferrals_and_pokes_are_one_attempt(site):
    assert site.story("deferrals") == {
        **dict.fromkeys(["twice", "trigger_succeeds", "starts_in_trigger", "pokes"], RAN),
        **dict.fromkeys(["times_out", "trigger_raises", "trigger_fails"], FAILED),
    }
    assert len(site.spans("deferrals")) == 8
    assert "trigger_fails" in site.mailbox.about("deferrals")[0].html


def test_their_duration_counts_from_the_first_start(site):
    first_poke, _, last_poke = map(float, (site.home / "pokes").read_text().split())
    assert site.end_of("deferrals", "pokes").duration_sec > last_poke - first_poke - 1
    assert site.end_of("deferrals", "twice").duration_sec > 24


def test_what_each_process_of_a_deferral_recorded_is_kept(site):
    details = as_data(site.end_of("deferrals", "twice").details)
    assert details["query_ids"] == ["query-0", "query-1", "query-2"]
    assert details["facts"] == {"part_0": True, "part_1": True, "part_2": True}
    assert as_data(site.end_of("deferrals", "pokes").details)["facts"] == {"first": True, "poke": 3}


def test_setup_and_teardown(site):
    assert site.story("setup_teardown") == {"create": RAN, "work": FAILED, "drop": RAN}


def test_a_timed_out_run_closes_its_tasks_and_tells_their_recipients(site):
    story = site.story("times_out")
    assert story["slow"] == "1 RUNNING, 1 SKIPPED"
    assert story.get("never") in ("0 SKIPPED", None)  # older versions leave it with no state
    assert site.end_of("times_out").error_type == "RunTimedOut"
    assert site.end_of("times_out", "slow").error_type == "RunTimedOut"
    (mail,) = site.mailbox.about("times_out", to="slow@example.com")
    assert "dagrun_timeout" in mail.subject
    assert "affected:</b> slow<" in mail.html
    assert not site.mailbox.about("times_out", to="quick@example.com")


def test_fail_fast_closes_the_bystander(site):
    assert site.story("stops_fast") == {"bystander": FAILED, "breaks": FAILED}


def test_assets_and_asset_triggered_runs(site):
    details = as_data(site.end_of("producer", "write").details)
    assert details == {"inlets": ["s3://lake/raw"], "outlets": ["s3://lake/orders"]}
    read = site.end_of("consumer", "read")
    assert read.run_type in ("asset_triggered", "dataset_triggered")
    assert (read.logical_date is None) == (VERSION >= (3, 0))


def test_backfilled_runs_carry_their_windows(site):
    ends = [e for e in site.events("daily") if e.task_id and e.phase == "END"]
    assert sorted((e.run_type, utc(e.logical_date).day) for e in ends) == [
        ("backfill", 1),
        ("backfill", 2),
    ]


@pytest.mark.skipif(OPTIONAL["loops"] > VERSION, reason="task loops came with 3.4")
def test_loop_iterations_are_distinct_attempts(site):
    assert site.story("loops")["body.step"].count("1 SUCCESS") == 2
    steps = [event for event in site.events("loops") if event.task_id == "body.step"]
    assert len({event.attempt_id for event in steps}) == 2
    assert {event.source for event in steps if event.phase == "END"} == {"listener"}


@pytest.mark.skipif(OPTIONAL["approval"] > VERSION, reason="approvals came with 3.1")
def test_a_wait_for_a_human_is_one_attempt(site):
    assert site.story("approval") == {"approve": RAN}
