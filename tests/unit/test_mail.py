"""Size and transport of mail, from a journal to a real SMTP server."""

import json
import re
import ssl
from dataclasses import replace
from datetime import timedelta
from urllib.error import HTTPError

import pytest
from aiosmtpd.smtp import AuthResult
from harness.carrier import Carrier, read_health
from harness.history import append, at, rows
from harness.receivers import Mailbox, use_mailbox
from hypothesis import given
from hypothesis import strategies as st

from airflow_audit_listener.channels import content, digest
from airflow_audit_listener.channels.mail import render
from airflow_audit_listener.host.runtime import logs, mail
from airflow_audit_listener.journal import lease
from airflow_audit_listener.journal.schema import item as mails
from airflow_audit_listener.model.events import now
from airflow_audit_listener.model.notices import Item, Notice
from airflow_audit_listener.model.settings import Settings, parse_settings

PEOPLE = ("a@example.com", "b@example.com", "c@example.com")
pytestmark = pytest.mark.usefixtures("dags_stay")


def failure(dag_id, task_id, message, to=PEOPLE[:1], start=None, **fields):
    context = {"recipients": list(to), "traceback": "  File x\n" * 900}
    error = ("Error", message)
    return rows(dag_id, "r1", task_id, start or now(), 0, error=error, context=context, **fields)[1]


def run_end(dag_id, start=None):
    return rows(dag_id, "r1", None, start or now(), 0, error=("TaskFailure", "A task failed"))[1]


@given(st.lists(st.tuples(st.sampled_from(["disk", "network", "quota"]), st.integers(0, 9999))))
def test_grouping_keeps_every_failure_and_ignores_numbers(errors):
    failures = [
        failure("d", f"t{n}", f"{what} error {number}") for n, (what, number) in enumerate(errors)
    ]
    causes = digest.group_by_cause(failures)
    assert len(causes) == len({what for what, _ in errors})
    assert sum(len(cause.failures) for cause in causes) == len(errors)


@pytest.fixture
def read_logs(monkeypatch):
    """The logs that have been read, in place of reading them."""
    tail, places = logs.Tail(["<&> " * 100] * logs.LINES), []
    monkeypatch.setattr(
        logs, "read_tails", lambda new: places.extend(new) or dict.fromkeys(new, tail)
    )
    return places


@pytest.fixture
def carrier(term, read_logs, mailbox):
    with lease.writing(term, swept_at=now()):
        pass
    return Carrier("mail", term)


def fail_run(dag_id, *to, ago=0):
    start = now() - timedelta(seconds=ago)
    append([failure(dag_id, "t", "x", to, start=start), run_end(dag_id, start)])


def heartbeat_is_fresh():
    """Whether it would still be once the reconciler has moved on."""
    return replace(read_health(), swept_at=(later := now())).mail_working_at() == later


def test_the_worst_run_stays_under_80_kb_and_says_what_it_left_out(carrier, mailbox):
    letters = "abcdefghijklmnopqrst"
    failures = [
        failure("d" * 250, letter * 250, letter + "<😀>" * 600, map_index=index)
        for letter in letters
        for index in range(30)
    ]
    append([*failures, run_end("d" * 250)])
    carrier.round()
    (sent,) = mailbox.mails
    assert len(sent.raw) < 80_000
    assert "600 tasks failed" in sent.subject
    assert "Left out to keep this mail small" in sent.html
    assert max(map(len, sent.raw.splitlines())) <= 998


def test_200_failed_dags_are_five_mails_and_one_roll_up(carrier, mailbox, journal):
    dags = [f"pipeline_number_{number:03}" for number in range(200)]
    events = [
        e for n, d in enumerate(dags) for e in (failure(d, "load", f"node {n} is down"), run_end(d))
    ]
    append(events)
    for _ in range(2):
        carrier.round()
    assert len(mailbox.mails) == 5
    with journal.begin() as db:
        db.execute(mails.update().filter_by(state="sent").values(sent_at=at() - timedelta(days=1)))
    carrier.round()
    (roll_up,) = mailbox.mails[5:]
    assert "195 more runs failed" in roll_up.subject
    assert [dag_id for dag_id in dags[5:] if f"/x/dags/{dag_id}/" not in roll_up.html] == []
    assert len(roll_up.raw) < 80_000


@pytest.mark.parametrize("reply", ["452 4.2.2 Over quota", "452 Full", "450 4.7.1 Greylisted"])
def test_an_address_that_is_put_off_holds_up_no_one_and_unmutes_nothing(carrier, mailbox, reply):
    mailbox.refusals[PEOPLE[0]] = reply
    fail_run("d", *PEOPLE)
    state = carrier.round()
    assert (state.last_error, state.deferred, heartbeat_is_fresh()) == (None, 1, True)
    carrier.round()
    assert mailbox.recipients_tried.count(PEOPLE[0]) == 1  # it is not yet time
    mailbox.refusals.clear()
    assert carrier.flush().condition == "ok"
    assert [sent.to[0] for sent in mailbox.mails] == [*PEOPLE[1:], PEOPLE[0]]


def test_nor_does_a_full_mailbox_that_is_the_only_one(carrier, mailbox):
    mailbox.refusals[PEOPLE[0]] = "452 4.2.2 Over quota"
    fail_run("d", PEOPLE[0])
    assert (carrier.round().deferred, heartbeat_is_fresh()) == (1, True)


@pytest.mark.parametrize(
    ("reply", "recipients"),
    [
        ("554 Transaction failed", 1),
        ("554 5.7.1 Relay access denied", 20),
        ("550 5.1.0 Sender address rejected: User unknown", 1),
        ("550 5.1.1 No such user", 20),
        ("452 4.3.1 Out of disk", 1),
    ],
)
def test_a_relay_that_refuses_everyone_is_down(carrier, mailbox, read_logs, reply, recipients):
    mailbox.refusals["*"] = reply
    fail_run("d", *(f"{number}@example.com" for number in range(recipients)))
    for _ in range(2):
        state = carrier.round()
        assert (state.condition, state.pending, state.set_aside) == ("failing", recipients, 0)
        assert not heartbeat_is_fresh()
    assert len(mailbox.recipients_tried) <= 6
    mailbox.refusals.clear()
    assert (carrier.round().condition, heartbeat_is_fresh()) == ("ok", True)
    assert (len(mailbox.mails), len(read_logs)) == (recipients, 1)


def test_what_was_set_aside_as_an_outage_began_is_sent_after_it(carrier, mailbox):
    mailbox.refusals["*"] = "550 5.1.1 No such user"
    set_aside = []
    for number, to in enumerate(PEOPLE):
        fail_run(f"d{number}", to)
        set_aside.append(carrier.round().set_aside)
    mailbox.refusals.clear()
    carrier.round()
    assert (set_aside, len(mailbox.mails)) == ([1, 2, 0], 3)


def test_bad_addresses_that_come_first_do_not_block_a_good_one(carrier, mailbox):
    mailbox.refusals = dict.fromkeys(PEOPLE, "550 5.1.1 No such user")
    fail_run("d", *PEOPLE, "good@example.com")
    carrier.round()
    assert (carrier.round().set_aside, len(mailbox.mails), heartbeat_is_fresh()) == (3, 1, True)


def old_backend(to, subject, html_content, conn_id=None, from_email=None):
    if to == PEOPLE[0]:
        raise HTTPError("https://mail.example.test", 400, "Bad Request", None, None)
    old_backend.sent.append(to)


def test_a_backend_needs_no_headers_and_its_400_blocks_no_other_mail(carrier, monkeypatch):
    monkeypatch.setenv("AIRFLOW__EMAIL__EMAIL_BACKEND", f"{__name__}.old_backend")
    old_backend.sent = []
    fail_run("d", *PEOPLE)
    assert (carrier.round().last_error, heartbeat_is_fresh()) == (None, True)
    assert (carrier.flush().set_aside, old_backend.sent) == (1, list(PEOPLE[1:]))


def test_a_deposed_leaders_mail_thread_sends_nothing(carrier, mailbox):
    mailbox.refusals["*"] = "421 Closing"
    fail_run("d", PEOPLE[0])
    carrier.round()
    mailbox.refusals.clear()
    assert lease.claim("me", now())
    with pytest.raises(lease.LeaseLost):
        carrier.delivery._round()
    assert mailbox.mails == []


@pytest.mark.parametrize("limit", [0, 5])
def test_a_backlog_is_one_summary_for_each_recipient(term, mailbox, read_logs, limit):
    carrier = Carrier("mail", term, Settings(email_storm_limit=limit))
    for number in range(12):  # as the reconciler finds them
        fail_run(f"late_{number}", *PEOPLE[: 1 + number % 2], ago=3600)
        carrier.round()
    with lease.writing(term, swept_at=now()):
        pass
    carrier.round()
    subjects = [sent.subject.partition(" in ")[0] for sent in mailbox.mails]
    assert (subjects, read_logs) == (["[Airflow] 12 runs failed", "[Airflow] 6 runs failed"], [])
    assert ("late_1 " in mailbox.mails[1].text, "late_0" in mailbox.mails[1].text) == (True, False)
    fail_run("fresh", PEOPLE[0])
    carrier.round()
    assert "  File x" in mailbox.about("fresh")[0].text


@pytest.mark.parametrize(("dags", "causes"), [(3, 1), (5000, 1), (5000, 5000)])
def test_a_summary_of_any_size_fits_and_counts_every_run(dags, causes):
    items = [
        Item(
            **dict.fromkeys(("sink", "run_key", "pass_id"), ""),
            **dict.fromkeys(("first_seq", "last_seq"), n),
            recipient=PEOPLE[0],
            dag_id=f"dag_{n % dags}",
            causes={(error := f"Error {n % causes}"): {"example": error, "tasks": {"t": [n]}}},
            first_at=at(n),
            runs=1,
            run_ids=[f"scheduled__2026-03-01T00:00:00+00:00_{n}"],
        )
        for n in range(5000)
    ]
    letter = render.letter(content.read(None, Notice("summary", items, {}, at())), "airflow", None)
    assert len(letter.html + letter.text) <= render.MAX_BYTES
    assert letter.subject.startswith(f"[Airflow] 5,000 runs failed in {dags:,} DAGs")
    assert re.search(r"and [\d,]+ (earlier runs|more DAGs|more causes)", letter.text)


def test_a_bad_address_in_email_to_costs_no_one_a_mail(term, carrier, mailbox):
    def restart(email_to):
        return Carrier("mail", term, parse_settings({"email_to": email_to}.get))

    mailbox.refusals["*"] = "421 Closing"
    fail_run("before")
    restart("a@example.com, b@example.com").round()
    mailbox.refusals.clear()
    fail_run("during")
    restart("a@example.com, b.example.com").round()
    assert heartbeat_is_fresh()
    restart("a@example.com, b@example.com").round()
    told = sorted((sent.to[0][0], sent.subject.split()[1]) for sent in mailbox.mails)
    assert told == [("a", "before"), ("a", "during"), ("b", "before"), ("b", "during")]


def test_a_subject_cannot_smuggle_headers_or_encoded_words(carrier, mailbox):
    append([failure("d", "t", "x\nBcc: e@example.com =?utf-8?q?=0A?="), run_end("d")])
    carrier.round()
    assert mailbox.mails[0].subject.endswith("Error: x Bcc: … = ?utf-8?q?=0A?=")


@pytest.mark.parametrize("way", ["connection", "config"])
def test_certificates_are_verified_and_the_login_is_used(way, emulator, monkeypatch, journal):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(emulator.certificate.file)

    def check(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == b"smtp-secret")

    with Mailbox(
        tls_context=tls, require_starttls=True, auth_required=True, authenticator=check
    ) as server:
        connection = {"conn_type": "smtp", "login": "airflow", "password": "smtp-secret"}
        if way == "connection":
            connection |= {"host": "127.0.0.1", "port": server.port, "extra": {"disable_ssl": True}}
        host = "localhost" if way == "connection" else "127.0.0.1"
        use_mailbox(
            server,
            monkeypatch,
            AIRFLOW_CONN_SMTP_DEFAULT=json.dumps(connection),
            AIRFLOW__SMTP__SMTP_STARTTLS="True",
            AIRFLOW__SMTP__SMTP_HOST=host,
        )
        assert way in mail.transport().description
        with pytest.raises(ssl.SSLCertVerificationError):
            mail.transport().send(render.probe_letter(PEOPLE[0]))
        monkeypatch.setenv("SSL_CERT_FILE", emulator.certificate.ca_file)
        mail.transport().send(render.probe_letter(PEOPLE[0]))
        assert len(server.mails) == 1
