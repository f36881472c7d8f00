"""Each kind that no failure announces opens and resolves, beside a courier that runs by itself."""

from datetime import UTC, datetime, timedelta

import pytest
from harness import VERSION, pages
from harness.site import as_data, utc

from airflow_audit_listener.demo.sandbox import wait_until
from airflow_audit_listener.model.routes import KIND_NAMES

GRACE = timedelta(seconds=6)
SECRET = "k3y-0f-the-vend0r"


@pytest.fixture(scope="module")
def site(new_site):
    parsing = "DAG_PROCESSOR" if VERSION >= (3, 0) else "SCHEDULER"
    env = {
        "AIRFLOW__AUDIT__EMBEDDED_COURIER": "False",
        "AIRFLOW__AUDIT__WATCH_GRACE": str(GRACE.seconds),
        "AIRFLOW__AUDIT__REPEAT_INTERVAL": "",
        "AIRFLOW__SCHEDULER__SCHEDULER_HEARTBEAT_SEC": "1",
        f"AIRFLOW__{parsing}__MIN_FILE_PROCESS_INTERVAL": "4",
        f"AIRFLOW__{parsing}__STALE_DAG_THRESHOLD": "1",
        "AIRFLOW__SCHEDULER__PARSING_CLEANUP_INTERVAL": "1",
    }
    with new_site("watched", "breaks", **env) as site:
        site.up().audit("flush")
        site.start_courier()
        if VERSION >= (3, 0):
            site.start("parser", "airflow", "dag-processor")
        look_after(site, timedelta())
        yield site
        assert not site.files_with("Audit sink watch failed")


def look_after(site, wait):
    """Until the watcher has looked at a time that far ahead."""
    until = datetime.now(UTC) + wait
    looked = "SELECT watched_at FROM audit_lease"
    wait_until(lambda: (at := utc(site.sql(looked)[0][0])) and at > until, "a look")


def pause(site, *dag_ids, paused=True):
    for dag_id in dag_ids:
        site.api("PATCH", f"/dags/{dag_id}", {"is_paused": paused})


def incidents(site, dag_id, kind):
    query = "SELECT * FROM audit_incident WHERE dag_id = :d AND kind = :k ORDER BY opened_at"
    return site.sql(query, d=dag_id, k=kind)


def opened(site, dag_id, kind, text=""):
    def find():
        found = incidents(site, dag_id, kind)
        return next((one for one in found if text in one.example and not one.resolved_at), None)

    incident = wait_until(find, f"{dag_id} to be {kind}")
    if VERSION >= (3, 1):
        assert f"/incidents/{incident.id}" in pages.ask(site, f"/?dag={dag_id}", "alice").text
        shown = pages.read(site, f"/incidents/{incident.id}")
        assert f"{KIND_NAMES[kind]} in {dag_id}" in shown
        assert all(run_id in shown for run_id in as_data(incident.run_ids))
    return incident


def ending(site, incident):
    query = "SELECT ending FROM audit_incident WHERE id = :id AND resolved_at IS NOT NULL"
    return wait_until(lambda: site.sql(query, id=incident.id), f"the end of {incident.kind}")[0][0]


def mails(site, text, count=1):
    def find():
        found = [mail for mail in site.mailbox.mails if text in mail.subject]
        return len(found) >= count and found

    return wait_until(find, f"a mail with {text!r}")


def test_a_broken_file_is_one_notice_without_its_secret(site):
    site.api("POST", "/variables", {"key": "vendor_api_key", "value": SECRET})
    (site.home / "broken").touch()
    if VERSION < (3, 0):  # it forgets the DAG's recipients
        wait_until(
            lambda: not site.sql("SELECT 1 FROM serialized_dag WHERE dag_id = 'breaks'"), "it"
        )
    incident = opened(site, "breaks", "broken")
    (mail,) = mails(site, "2 DAGs: broken file")
    assert mail.to == ["vendors@example.com"]
    assert "ConnectionError: the vendor refused *** (breaks.py, line 9)" in mail.html
    assert SECRET not in mail.subject + mail.html
    (site.home / "broken").unlink()
    assert ending(site, incident) == "Recovered"


def test_an_empty_load(site):
    def load(week, rows):
        date = datetime(2026, 1, 6, 6, tzinfo=UTC) + timedelta(weeks=week)
        body = {"dag_run_id": f"w{week}", "logical_date": date.isoformat(), "conf": {"rows": rows}}
        site.api("POST", "/dags/loads/dagRuns", body)

    for week, rows in enumerate((41_200, 43_000, 45_900, 42_000, 44_000, 43_500)):
        load(week, rows)
    site.wait_for_runs("loads", ends=6)
    load(7, 0)
    incident = opened(site, "loads", "volume")
    assert incident.example == "load wrote 0 rows; the last 6 Tuesdays had 41,200 to 45,900"
    mails(site, f"loads: unusual volume - {incident.example}")
    load(8, 42_000)
    assert ending(site, incident) == "Recovered"
    load(6, 0)  # an older date, filled in by hand
    site.wait_for_runs("loads", ends=9)
    look_after(site, timedelta(seconds=1))
    assert len(incidents(site, "loads", "volume")) == 1
    report = site.audit_json("report", "volumes")
    assert [row["run_id"] for row in report if row["anomalous"]] == ["w7", "w6"]


def hang(site, dag_id, task_id):
    for number in range(3):
        site.trigger(dag_id, run_id=f"r{number}")
    site.wait_for_runs(dag_id, ends=3)
    site.trigger(dag_id, run_id="hung")
    incident = opened(site, dag_id, "overdue", f"{task_id} has been running for ")
    assert "; the last 3 took " in incident.example
    mails(site, f"{dag_id}: overdue - {task_id}")
    return incident


def test_an_overdue_attempt_is_told_while_it_goes(site):
    incident = hang(site, "hangs", "extract")
    site.open_gate("hung")
    assert ending(site, incident) == "Ended"


@pytest.mark.breadth
def test_a_sensor_and_a_deferral_are_judged_by_their_own_history(site):
    site.start("triggerer", "airflow", "triggerer", "--skip-serve-logs")
    incident = hang(site, "senses", "arrived")
    site.open_gate("senses")  # a poke that is under way would undo a mark
    assert ending(site, incident) == "Ended"
    incident = hang(site, "defers", "arrived")
    site.mark("defers", "success", "arrived", run_id="hung")
    assert ending(site, incident) == "Ended"
    site.kill("triggerer")


def test_a_blocked_run_is_missed_and_leaves_a_gap_while_a_catch_up_is_quiet(site):
    pause(site, "blocked", "catches_up", paused=False)
    site.reached("catches_up")
    missed = opened(site, "blocked", "missed")
    blocker = site.events("blocked")[0]
    assert f"max_active_runs is 1, and {blocker.run_id} has been running" in missed.example
    mails(site, "blocked: missed run")
    look_after(site, timedelta(seconds=12))  # so that a whole window has passed
    for name in ("blocked", "catches_up"):
        site.open_gate(name)
    assert ending(site, missed) == "Recovered"

    window = opened(site, "blocked", "window")
    assert as_data(window.gaps)[0][0] == utc(blocker.data_interval_end).timestamp()
    mails(site, "blocked: skipped window - No run covers")
    start = utc(blocker.data_interval_end)
    dates = {"logical_date": start, "data_interval_start": start}
    dates["data_interval_end"] = start + timedelta(hours=1)
    site.api("POST", "/dags/blocked/dagRuns", {k: v.isoformat() for k, v in dates.items()})
    assert ending(site, window) == "Recovered"
    pause(site, "blocked")
    site.wait_for_runs("catches_up", ends=3)
    assert site.sql("SELECT kind FROM audit_incident WHERE dag_id = 'catches_up'") == []


@pytest.mark.breadth
def test_a_scheduler_outage_is_one_notice_and_the_report_shows_the_missed_runs(site):
    pause(site, "ticks", "tocks", paused=False)
    site.wait_for_runs("ticks", "tocks")
    site.stop_scheduler()
    first, second = (opened(site, name, "missed", "No scheduler") for name in ("ticks", "tocks"))
    mails(site, "No scheduler has been alive")
    look_after(site, timedelta(seconds=15))  # Airflow still makes the first run that it missed
    site.start_scheduler()
    assert {ending(site, first), ending(site, second)} <= {"Recovered", "Ended"}
    site.wait_for_delivery()
    about = [mail.subject for mail in site.mailbox.mails if "No scheduler" in mail.subject]
    assert len([one for one in about if "missed run" in one and "Re: " not in one]) == 1

    def gaps():
        found = site.audit_json("report", "windows", "--dag", "ticks")
        return [row["gap_sec"] for row in found if row["finding"] == "gap"]

    assert min(wait_until(gaps, "a gap")) >= 10
