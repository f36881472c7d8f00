"""Who gets which mail, and when."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from airflow_audit_listener.demo.sandbox import wait_until

SETTINGS = {
    "AIRFLOW__AUDIT__EMAIL_TO": " Lead@Example.com ;",
    "AIRFLOW__AUDIT__EXCLUDE_DAGS": '"scratch; TMP_*"',
}
TEAM, LEAD = "team@example.com", "lead@example.com"


class TestOneSite:
    @pytest.fixture(scope="class")
    def site(self, new_site):
        with new_site("mail", **SETTINGS) as site:
            dags = ("forty", "audiences", "green", "site_policy", "big_log", "bash", "at_run_time")
            site.up()
            site.trigger(*dags, "tmp_excluded")
            site.reached("big_log")
            (log,) = site.home.glob("logs/dag_id=big_log/**/*.log")
            with log.open("r+b") as sparse:
                sparse.truncate(2**30)
                sparse.seek(0, 2)
                sparse.write(b"\nthe last words of a long log\n")
            site.open_gate("big_log")
            site.wait_for_runs(*dags)
            site.wait_for_delivery()
            yield site
            log.unlink()

    def test_forty_failures_are_one_mail_with_one_cause(self, site):
        (mail,) = site.mailbox.about("forty", to=TEAM)
        assert site.mailbox.native("forty") == []
        assert "40 tasks failed - ConnectionError" in mail.subject
        assert mail.html.count("<details") == 1
        assert "and 30 more with this cause" in mail.html
        assert "Blocks: publish" in mail.message.get_body(("plain",)).get_content()
        assert mail.message["Auto-Submitted"] == "auto-generated"

    def test_each_recipient_hears_only_of_their_own_tasks(self, site):
        names = ("of_ann", "of_ben", "silent", "retry_only")
        heard = {
            mail.to[0]: [name for name in names if name in mail.html]
            for mail in site.mailbox.about("audiences")
        }
        assert len(site.mailbox.about("audiences")) == len(heard)
        assert heard == {
            "ann@example.com": ["of_ann"],
            "ben@example.com": ["of_ben"],
            "both@example.com": ["of_ann", "of_ben"],
            LEAD: list(names),
        }

    def test_tasks_that_we_do_not_serve_keep_airflows_mail(self, site):
        native = {mail.to[0] for mail in site.mailbox.native("audiences")}
        assert {to for to in native if "templated" not in to} == {"retry@example.com"}
        wait_until(lambda: site.mailbox.native("tmp_excluded"), "Airflow's own mail")
        assert (site.events("tmp_excluded"), site.mailbox.about("tmp_excluded")) == ([], [])

    def test_recipients_that_are_chosen_at_run_time_hear(self, site):
        names = ("rerouted", "hushed", "adopted", "untouched", "in_code")
        heard = {
            mail.to[0]: [name for name in names if f"- {name} (" in mail.text]
            for mail in site.mailbox.about("at_run_time")
        }
        assert heard == {
            "owner@example.com": ["rerouted"],
            "coder@example.com": ["in_code"],
            TEAM: ["untouched"],
            LEAD: list(names),
        }
        assert [mail.to for mail in site.mailbox.native("at_run_time")] == [["adopter@example.com"]]

    def test_every_cause_has_its_log_tail_and_its_traceback_in_both_parts(self, site):
        ours = [mail for mail in site.mailbox.mails if mail.subject.startswith("[Airflow]")]
        assert [mail.subject for mail in ours if "No log" in mail.html] == []
        for mail in ours:
            assert ("Traceback (most" in mail.text, "Log tail of" in mail.text) == (True, True)

    def test_a_green_run_with_a_failed_task_is_mailed(self, site):
        (mail,) = site.mailbox.about("green", to=TEAM)
        assert "ended as a success all the same" in mail.html

    def test_a_sites_policy_may_set_the_recipient(self, site):
        assert len(site.mailbox.about("site_policy", to="set.by.policy@example.com")) == 1
        assert site.mailbox.native("site_policy") == []

    def test_a_mapped_classic_operator_is_muted_too(self, site):
        assert (len(site.mailbox.about("bash", to=TEAM)), site.mailbox.native("bash")) == (1, [])

    def test_the_tail_of_a_1_gb_log_is_found(self, site):
        assert "the last words of a long log" in site.mailbox.about("big_log")[0].html

    def test_a_repeat_says_how_long_it_has_been_failing_and_joins_the_thread(self, site):
        for ends in (1, 2):
            site.trigger("again", run_id=f"r{ends}")
            site.wait_for_runs("again", ends=ends)
        site.wait_for_delivery()
        first, second = site.mailbox.about("again", to=TEAM)
        assert ">New<" in first.html
        assert ">Failing for 2 runs<" in second.html
        assert first.message["References"] == second.message["References"]

    @pytest.mark.breadth
    @pytest.mark.parametrize("way", ["replay", "dismiss"])
    def test_a_refused_address_is_set_aside_and_shown_until_an_operator_acts(self, site, way):
        site.mailbox.refusals["gone@example.com"] = "550 5.1.1 No such user"
        site.trigger(f"to_{way}")
        site.wait_for_runs(f"to_{way}")
        site.wait_for_delivery()
        (problem,) = site.audit_json("status")["problems"]
        assert "mail refused 1: gone@example.com" in problem
        assert "No such user" in problem
        site.mailbox.refusals.clear()
        assert site.audit("flush", f"--{way}").stdout.startswith("Dismissed 1 ") == (
            way == "dismiss"
        )
        told = {mail.to[0] for mail in site.mailbox.about(f"to_{way}")}
        assert told == {TEAM, LEAD} | ({"gone@example.com"} if way == "replay" else set())


@pytest.mark.one_version
@pytest.mark.breadth
def test_with_the_plugin_off_forty_failures_are_forty_mails(new_site):
    with new_site("mail", AIRFLOW__AUDIT__ENABLED="false") as site:
        site.up().trigger("forty")
        wait_until(lambda: len(site.mailbox.native("forty")) == 40, "Airflow's forty mails")
        assert len(site.mailbox.mails) == 40
        assert site.events() == []


@pytest.mark.one_version
@pytest.mark.breadth
def test_a_long_run_is_mailed_early_and_followed_up_only_if_more_failed(new_site):
    with new_site("mail", AIRFLOW__AUDIT__EMAIL_HOLD="2") as site:
        site.up()
        site.trigger("long_run", "long_quiet")
        wait_until(lambda: len(site.mailbox.mails) == 2, "both early mails")
        site.open_gate("long_run")
        site.open_gate("long_quiet")
        site.wait_for_story("long_run", "late", "1 FAILED")
        site.audit("flush")
        assert len(site.mailbox.mails) == 2  # the follow-up waits for the run's end
        site.open_gate("long_run_end")
        site.wait_for_runs("long_run", "long_quiet")
        site.wait_for_delivery()
        early, reply = site.mailbox.about("long_run")
        assert "still going" in early.html
        assert reply.subject == f"Re: {early.subject}"
        assert reply.message["In-Reply-To"] == early.message["Message-ID"]
        assert ("after long_run" in reply.html, ">early<" in reply.html) == (True, False)
        assert len(site.mailbox.about("long_quiet")) == 1


@pytest.mark.core
def test_muting_fails_open_with_no_courier_and_with_a_stopped_one(new_site):
    with new_site("simple", AIRFLOW__AUDIT__EMBEDDED_COURIER="False") as site:
        site.up().trigger("bad")
        wait_until(lambda: site.mailbox.native("bad"), "Airflow's mail, with no courier ever")

        site.start("courier", "airflow-audit", "courier")
        site.wait_for_heartbeat()
        site.trigger("bad", run_id="r2")
        wait_until(lambda: any("Run r2 " in m.html for m in site.mailbox.about("bad")), "our mail")
        assert len(site.mailbox.native("bad")) == 1

        site.processes["courier"].terminate()
        assert site.processes["courier"].wait(30) == 0
        assert site.sql("SELECT holder FROM audit_lease") == [(None,)]
        long_ago = (datetime.now(UTC) - timedelta(minutes=11)).isoformat()
        site.run("airflow", "variables", "set", "audit_mail_heartbeat", long_ago)
        site.trigger("bad", run_id="r3")
        wait_until(lambda: len(site.mailbox.native("bad")) == 2, "Airflow's mail again")


@pytest.mark.breadth
def test_a_storm_is_rolled_up_and_a_custom_backend_carries_it(new_site):
    env = {
        "AIRFLOW__AUDIT__EMAIL_STORM_LIMIT": "2",
        "AIRFLOW__EMAIL__EMAIL_BACKEND": "mail_backend.send",
    }
    dags = [f"storm_{number}" for number in range(8)]
    with new_site("storm", **env) as site:

        def sent():
            return [
                json.loads(line) for line in (site.home / "backend-mail").read_text().splitlines()
            ]

        site.up()
        site.trigger(*dags)
        site.wait_for_runs(*dags)
        site.wait_for_delivery()
        assert len(sent()) == 2
        earlier = f"{datetime.now(UTC) - timedelta(minutes=6):%Y-%m-%d %H:%M:%S.%f}"
        site.sql("UPDATE audit_mail SET sent_at = :at WHERE state = 'sent'", at=earlier)
        wait_until(lambda: len(sent()) == 3, "the roll-up")
        to, subject, sender, headers = sent()[2]
        assert (to, sender, headers["Auto-Submitted"]) == (
            TEAM,
            "airflow@example.com",
            "auto-generated",
        )
        assert subject.startswith(
            "[Airflow] 6 more runs failed in 6 DAGs - ValueError: warehouse node "
        )
        assert site.mailbox.mails == []
