"""Planning, size and transport of mail, from a journal to a real SMTP server."""

import json
import ssl
from datetime import timedelta

import pytest
from aiosmtpd.smtp import AuthResult
from harness.history import append, at, rows
from harness.receivers import Mailbox
from hypothesis import given
from hypothesis import strategies as st

from airflow_audit_listener.host import logs, mail
from airflow_audit_listener.journal.schema import mail as mails
from airflow_audit_listener.settings import Settings
from airflow_audit_listener.sinks.mail import digest, plan, render
from airflow_audit_listener.sinks.mail.sink import MailSink

PEOPLE = ("a@example.com", "b@example.com", "c@example.com")


def failure(dag_id, task_id, message, to=PEOPLE[:1], **fields):
    context = {"recipients": list(to), "traceback": "  File x\n" * 900}
    return rows(
        dag_id, "r1", task_id, at(1), 1, error=("Error", message), context=context, **fields
    )[1]


def run_end(dag_id):
    return rows(dag_id, "r1", None, at(), 9, error=("TaskFailure", "A task failed"))[1]


@given(st.lists(st.tuples(st.sets(st.sampled_from(PEOPLE)), st.booleans()), max_size=8))
def test_every_failure_reaches_each_recipient_once_in_at_most_two_mails(steps):
    events = [failure("d", f"t{n}", "x", sorted(to)) for n, (to, _) in enumerate(steps)] + [
        run_end("d")
    ]
    owed = []
    for seq, (event, (_, hold_is_over)) in enumerate(
        zip(events, [*steps, (None, True)], strict=True), 1
    ):
        event.seq = seq
        for again in events[:seq]:  # a crash offers events a second time
            plan.take(again, owed, (), Settings())
        for one in owed:
            if hold_is_over and one.due_at:
                one.state = "sent"
    for person in PEOPLE:
        own = [one for one in owed if one.recipient == person]
        assert len(own) <= 2
        for event in events[:-1]:
            covering = [
                m for m in own if m.first_seq <= event.seq <= m.last_seq and m.state == "sent"
            ]
            assert person not in event.context["recipients"] or len(covering) == 1


@given(st.lists(st.integers(0, 1500), max_size=60), st.integers(1, 5))
def test_a_storm_keeps_to_the_limit_and_drops_no_run(arrivals, limit):
    owed = [
        plan.Mail(recipient="a", run_key="", pass_id="", first_seq=0, last_seq=0, due_at=at(s))
        for s in sorted(arrivals)
    ]
    for now in map(at, range(0, 2200, 20)):
        due = [one for one in owed if one.state in plan.UNSENT and one.due_at <= now]
        recent = [one for one in owed if one.sent_at and one.sent_at > now - plan.STORM_WINDOW]
        for group, state in zip(
            plan.dispatch(due, recent, limit), ("sent", "held", "rolled_up"), strict=True
        ):
            for one in group:
                one.state, one.sent_at = state, None if state == "held" else now
        window = [one for one in owed if one.sent_at and one.sent_at > now - plan.STORM_WINDOW]
        assert sum(one.state == "sent" for one in window) <= limit
        assert len({one.sent_at for one in window if one.state == "rolled_up"}) <= 1
    assert all(one.sent_at for one in owed)


@given(st.lists(st.tuples(st.sampled_from(["disk", "network", "quota"]), st.integers(0, 9999))))
def test_grouping_keeps_every_failure_and_ignores_numbers(errors):
    failures = [
        failure("d", f"t{n}", f"{what} error {number}") for n, (what, number) in enumerate(errors)
    ]
    causes = digest.group_by_cause(failures)
    assert len(causes) == len({what for what, _ in errors})
    assert sum(len(cause.failures) for cause in causes) == len(errors)


@pytest.fixture
def mailbox(monkeypatch):
    with Mailbox() as server:
        use(server, monkeypatch)
        yield server


def use(server, monkeypatch, **env):
    urls = {
        f"AIRFLOW__{part}__BASE_URL": "https://airflow.example.com/x/"
        for part in ("API", "WEBSERVER")
    }
    for name, value in (
        server.env | urls | {"AIRFLOW__SMTP__SMTP_HOST": "127.0.0.1"} | env
    ).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def sink(journal, monkeypatch):
    tail = logs.Tail(["<&> " * 100] * logs.LINES)
    monkeypatch.setattr(logs, "read_tails", lambda events: {e.attempt_id: tail for e in events})
    return MailSink(Settings(), None)


def test_the_worst_run_stays_under_80_kb_and_says_what_it_left_out(sink, mailbox):
    letters = "abcdefghijklmnopqrst"
    failures = [
        failure("d" * 250, letter * 250, letter + "<😀>" * 600, map_index=index)
        for letter in letters
        for index in range(30)
    ]
    sink.deliver(append([*failures, run_end("d" * 250)]))
    sink.tend(hurried=False)
    (sent,) = mailbox.mails
    assert len(sent.raw) < 80_000
    assert "600 tasks failed" in sent.subject
    assert "Left out to keep this mail small" in sent.html
    assert max(map(len, sent.raw.splitlines())) <= 998


def test_200_failed_dags_are_five_mails_and_one_roll_up(sink, mailbox, journal):
    dags = [f"pipeline_number_{number:03}" for number in range(200)]
    events = [
        e for n, d in enumerate(dags) for e in (failure(d, "load", f"node {n} is down"), run_end(d))
    ]
    sink.deliver(append(events))
    for _ in range(2):
        sink.tend(hurried=False)
    assert len(mailbox.mails) == 5
    with journal.begin() as db:
        db.execute(mails.update().filter_by(state="sent").values(sent_at=at() - timedelta(days=1)))
    sink.tend(hurried=False)
    (roll_up,) = mailbox.mails[5:]
    assert "195 more runs failed" in roll_up.subject
    assert [dag_id for dag_id in dags[5:] if f"/x/dags/{dag_id}/" not in roll_up.html] == []
    assert len(roll_up.raw) < 80_000


def test_an_address_that_is_deferred_holds_up_no_one_and_is_tried_again(sink, mailbox):
    mailbox.refusals[PEOPLE[0]] = "450 Greylisted"
    sink.deliver(append([failure("d", "t", "x", PEOPLE), run_end("d")]))
    with pytest.raises(Exception, match="Greylisted"):
        sink.tend(hurried=False)
    mailbox.refusals.clear()
    sink.tend(hurried=False)
    assert [sent.to[0] for sent in mailbox.mails] == [*PEOPLE[1:], PEOPLE[0]]


def test_a_subject_cannot_smuggle_headers_or_encoded_words(sink, mailbox):
    sink.deliver(append([failure("d", "t", "x\nBcc: e@example.com =?utf-8?q?=0A?="), run_end("d")]))
    sink.tend(hurried=False)
    assert mailbox.mails[0].subject.endswith("Error: x Bcc: e@example.com = ?utf-8?q?=0A?=")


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
        use(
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
