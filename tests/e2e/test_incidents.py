"""The right people are told once, on a site with routes, chat, a pager and the default interval."""

import getpass
import json

import pytest
from harness import VERSION
from harness.receivers import Webhooks

from airflow_audit_listener.demo.sandbox import wait_until

FINANCE, RISK, TEAM = "finance@example.com", "risk@example.com", "team@example.com"
ROUTES = [
    {
        "dag": "SALES_*",
        "tag": "tier1",
        "kinds": ["failed"],
        "to": ["slack", "pager", "hook", "teams"],
    },
    {"owner": "finance", "to": [FINANCE]},
    {"owner": "RISK", "to": RISK},
]


@pytest.fixture(scope="module")
def webhooks():
    with Webhooks() as server:
        yield server


@pytest.fixture(scope="module")
def site(new_site, webhooks):
    env = {"AIRFLOW__AUDIT__ROUTES": json.dumps(ROUTES), "AIRFLOW__AUDIT__REPEAT_INTERVAL": ""}
    with new_site("incidents", "fragile", **env, **webhooks.env) as site:
        site.up().trigger("shared", "slow", "shards", "shrinks")
        site.trigger("overtaken", run_id="older")
        yield site
        assert not site.files_with(webhooks.SECRET)


def incidents(site, dag_id):
    """The runs of each, and whether it is resolved, as of the journal's head."""
    behind = "name = 'incidents' AND acked_seq < (SELECT MAX(seq) FROM audit_event)"
    wait_until(lambda: not site.sql(f"SELECT 1 FROM audit_sink WHERE {behind}"), "incidents")
    found = site.sql("SELECT runs, resolved_at FROM audit_incident WHERE dag_id = :d", d=dag_id)
    return [(runs, bool(resolved_at)) for runs, resolved_at in found]


@pytest.mark.skipif(VERSION == (3, 0), reason="it records the REST API and the UI alike")
def test_repeats_are_quiet_runs_by_hand_are_not_and_the_recovery_is_a_reply(site, webhooks):
    def mails_after(ends):
        site.wait_for_runs("sales_eu", ends=ends)
        site.wait_for_delivery()
        return len(site.mailbox.about("sales_eu", to=FINANCE))

    webhooks.answers["hook"] = "hung"
    site.trigger("sales_eu")
    wait_until(
        lambda: webhooks.alerts and webhooks.taken["slack"] and webhooks.taken["teams"], "chat"
    )
    wait_until(lambda: site.mailbox.about("sales_eu"), "the mail")
    webhooks.answers.clear()
    site.trigger("sales_eu", run_id="r2")
    assert mails_after(2) == 1
    site.clear("sales_eu", "load")
    assert mails_after(3) == 2
    site.trigger_in_ui("sales_eu", "in_ui")
    assert mails_after(4) == 3
    site.trigger("sales_eu", run_id="r3")
    assert mails_after(5) == 3
    site.run("airflow", "dags", "trigger", "sales_eu", "--run-id", "in_cli")
    assert (mails_after(6), incidents(site, "sales_eu")) == (4, [(5, False)])

    site.open_gate("ledger")
    site.clear("sales_eu", "load", dag_run_id="in_cli")
    (reply,) = wait_until(lambda: site.mailbox.recoveries("sales_eu"), "the recovery")
    assert reply.message["In-Reply-To"] == site.mailbox.about("sales_eu")[-1].message["Message-ID"]
    assert "r2, r3" in reply.text
    wait_until(lambda: list(webhooks.alerts.values()) == [False], "the page to be resolved")
    site.wait_for_delivery()
    assert [len(webhooks.taken[service]) for service in ("slack", "teams", "hook")] == [5] * 3
    assert sum(body["runs"] for body in webhooks.taken["hook"]) == 6

    (row,) = site.audit_json("report", "incidents", "--dag", "sales_eu")
    assert (row["kind"], row["runs"], row["time_to_recover_sec"] > 0) == ("failed", 5, True)
    site.audit("schema", "--apply")
    view = "SELECT runs, time_to_recover_sec FROM ops.pipeline_incidents WHERE dag_id = 'sales_eu'"
    (theirs,) = wait_until(
        lambda: site.warehouse.query(f"{view} AND resolved_at IS NOT NULL"), "the incident's row"
    )
    assert float(theirs["time_to_recover_sec"]) == pytest.approx(
        row["time_to_recover_sec"], abs=0.01
    )


@pytest.mark.skipif(VERSION != (3, 0), reason="the test above covers the others")
def test_on_3_0_a_run_from_the_ui_is_told_at_once_too(site):
    for ends in (1, 2):
        site.trigger_in_ui("sales_eu", f"r{ends}")
        site.wait_for_runs("sales_eu", ends=ends)
    site.wait_for_delivery()
    assert len(site.mailbox.about("sales_eu", to=FINANCE)) == 2


def test_an_owner_hears_only_of_their_own_tasks_mapped_or_unfinished(site):
    site.wait_for_runs("shared", "slow")
    site.wait_for_delivery()
    names = ("of_finance", "mapped_finance", "of_risk", "mapped_risk", "of_nobody")
    heard = [
        (m.to[0], [n for n in names if f"- {n}" in m.text]) for m in site.mailbox.about("shared")
    ]
    assert sorted(heard) == [(FINANCE, list(names[:2])), (RISK, list(names[2:4]))]
    assert [(mail.to, "stuck" in mail.text) for mail in site.mailbox.about("slow")] == [
        ([RISK], True)
    ]


def test_routes_says_who_would_hear_and_doctor_names_what_is_wrong(site):
    assert [list(row.values())[:4] for row in site.audit_json("routes", "Shared")] == [
        [FINANCE, "all", "mapped_finance, of_finance", "route 2 (owner finance)"],
        [RISK, "all", "mapped_risk, of_risk", "route 3 (owner risk)"],
    ]
    routes = json.dumps([*ROUTES, {"tag": "teir1", "to": "slak"}])
    found = site.audit_json("doctor", AIRFLOW__AUDIT__ROUTES=routes)
    checks = {check["check"]: f"{check['result']} {check['detail']}" for check in found}
    assert checks["routes"] == "warning No task matches route 4 (tag teir1)."
    assert checks["to.slack"].startswith("ok a connection to Slack")
    assert checks["to.slak"].startswith("FAILED BadConnection: slak, in route 4")


def test_an_older_run_that_ends_late_resolves_nothing(site):
    site.reached("older")
    site.trigger("overtaken", run_id="newer")
    wait_until(lambda: incidents(site, "overtaken"), "the incident")
    site.open_gate("older")
    site.wait_for_runs("overtaken", ends=2)
    assert incidents(site, "overtaken") == [(1, False)]
    site.trigger("overtaken", run_id="newest")
    site.wait_for_runs("overtaken", ends=3)
    assert incidents(site, "overtaken") == [(1, True)]


def test_a_mapped_task_recovers_with_its_last_expansion(site):
    site.wait_for_runs("shards")
    site.trigger("shards", run_id="r2")
    wait_until(lambda: site.story("shards")["shard[0]"].count("SUCCESS") == 2, "the first shard")
    assert incidents(site, "shards") == [(1, False)]
    site.open_gate("last_shard")
    wait_until(lambda: incidents(site, "shards") == [(1, True)], "it, while the run is going")
    site.open_gate("publish")


@pytest.mark.breadth
def test_removing_a_task_or_a_dag_closes_its_incidents(site):
    site.wait_for_runs("shrinks", "slow")
    assert incidents(site, "shrinks") == incidents(site, "slow") == [(1, False)]
    site.open_gate("shrink")
    site.run(
        "airflow", "dags", "reserialize", AIRFLOW__CORE__MIN_SERIALIZED_DAG_UPDATE_INTERVAL="0"
    )
    site.api("DELETE", "/dags/slow")
    for dag_id in ("shrinks", "slow"):
        (mail,) = wait_until(lambda dag_id=dag_id: site.mailbox.recoveries(dag_id), dag_id)
        assert "Removed from Airflow" in mail.text


@pytest.mark.breadth
def test_a_file_that_stops_importing_closes_nothing(site):
    site.trigger("fragile")
    site.wait_for_runs("fragile")
    (site.home / "dags/fragile.py").write_text("raise ImportError('no such package')")
    site.run("airflow", "dags", "reserialize", check=False)
    wait_until(lambda: site.sql("SELECT 1 FROM dag WHERE has_import_errors"), "the import error")
    site.audit("flush")
    assert incidents(site, "fragile") == [(1, False)]


@pytest.mark.breadth
def test_a_backfills_runs_are_repeats(site):
    first, last = "2026-01-01", "2026-01-03"
    if VERSION >= (3, 0):
        dates = ("--from-date", first, "--to-date", last)
        site.run("airflow", "backfill", "create", "--dag-id", "refilled", *dates)
    else:
        dates = ("-s", first, "-e", last, "--continue-on-failures")
        site.run("airflow", "dags", "backfill", "refilled", *dates, check=False)
    site.wait_for_runs("refilled", ends=3)
    site.wait_for_delivery()
    assert (len(site.mailbox.about("refilled")), incidents(site, "refilled")) == (1, [(3, False)])


@pytest.mark.breadth
def test_a_silence_stops_only_notices_and_its_end_announces_the_incident(site):
    said = site.audit(
        "silence", "add", "--dag", " HUSH* ", "--for", "1 Day", "--reason", "[b]known"
    )
    (silence,) = site.audit_json("silence", "list")
    assert said.stdout.endswith("DAGs that it matches: 1.\n")
    assert (silence["created_by"], silence["reason"]) == (getpass.getuser(), "[b]known")
    site.trigger("hushed")
    site.wait_for_runs("hushed")
    site.wait_for_delivery()
    assert (site.mailbox.about("hushed"), site.mailbox.native("hushed")) == ([], [])
    assert (len(site.spans("hushed")), incidents(site, "hushed")) == (2, [(1, False)])
    site.audit("silence", "remove", str(silence["id"]))
    (mail,) = wait_until(lambda: site.mailbox.about("hushed", to=TEAM), "the announcement")
    assert ("after a silence" in mail.subject, "Traceback" in mail.text) == (True, True)
    assert site.audit("silence", "remove", str(silence["id"]), check=False).returncode == 1
