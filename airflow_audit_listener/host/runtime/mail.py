"""Sends mail the way this Airflow sends its own failure mail."""

import smtplib
import ssl
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate
from functools import partial
from typing import Any

from airflow.configuration import conf

from ..config import AIRFLOW, flag, option
from . import connections


@dataclass(frozen=True)
class Letter:
    to: str
    subject: str
    html: str
    text: str
    headers: dict[str, str]


@dataclass(frozen=True)
class Transport:
    description: str
    send: Callable[[Letter], None]
    check: Callable[[], None]  # connects and logs in, where that can be done without sending
    is_backend: bool = False


def transport() -> Transport:
    backend = option("email", "email_backend")
    if backend and not (backend.startswith("airflow.") and backend.endswith(".send_email_smtp")):
        return Transport(f"email_backend {backend}", _send_by_backend, _load_backend, True)
    conn_id = "smtp_default" if AIRFLOW.mails_by_connection else option("email", "email_conn_id")
    connection = connections.find(conn_id)
    host = option("smtp", "smtp_host") or "localhost"
    # Where only one of the two is set up, it serves on any version.
    if connection and connection.host and (AIRFLOW.mails_by_connection or host == "localhost"):
        where = f"connection {conn_id} ({connection.host}:{connection.port or 'default port'})"
        sender = option("email", "from_email") or connection.extra_dejson.get("from_email")
        return _smtp(where, partial(_open_hook, conn_id), sender)
    port = int(option("smtp", "smtp_port") or 25)
    login = connections.find(option("email", "email_conn_id"))
    sender = option("smtp", "smtp_mail_from") or option("email", "from_email")
    return _smtp(f"[smtp] config ({host}:{port})", partial(_open_config, host, port, login), sender)


def subject_template() -> str:
    return option("email", "subject_template")


def _smtp(
    where: str, connect: Callable[[], AbstractContextManager[smtplib.SMTP]], sender: str | None
) -> Transport:
    def send(letter: Letter) -> None:
        message = EmailMessage(policy=SMTP)
        message["From"] = sender or "airflow@airflow"  # Airflow's own default
        message["To"] = letter.to
        message["Subject"] = letter.subject
        message["Date"] = formatdate()
        for name, value in letter.headers.items():
            message[name] = value
        message.set_content(letter.text, cte="base64")
        message.add_alternative(letter.html, subtype="html", cte="base64")
        with connect() as client:
            client.send_message(message)

    def check() -> None:
        with connect() as client:
            client.noop()

    return Transport(f"SMTP through {where}", send, check)


@contextmanager
def _open_hook(conn_id: str) -> Iterator[smtplib.SMTP]:
    from airflow.providers.smtp.hooks.smtp import SmtpHook

    # The hook's own send has no text part, and repeats itself six times on any refusal.
    with SmtpHook(smtp_conn_id=conn_id) as hook:
        yield getattr(hook, "_smtp_client", None) or hook.smtp_client


@contextmanager
def _open_config(host: str, port: int, login: Any) -> Iterator[smtplib.SMTP]:
    timeout = int(option("smtp", "smtp_timeout") or 30)
    tls = None if option("email", "ssl_context") == "none" else ssl.create_default_context()
    user, password = (login.login, login.password) if login else (None, None)
    if not (user and password) and AIRFLOW.has_smtp_login_options:
        user, password = option("smtp", "smtp_user"), option("smtp", "smtp_password")
    implicit_tls = flag("smtp", "smtp_ssl")
    connect = partial(smtplib.SMTP_SSL, context=tls) if implicit_tls else smtplib.SMTP
    # Closed without QUIT, whose failure would make a delivered mail look lost.
    with closing(connect(host, port, timeout=timeout)) as client:
        if flag("smtp", "smtp_starttls", True) and not implicit_tls:
            client.starttls(context=tls)
        if user and password:
            client.login(user, password)
        yield client


def _load_backend() -> Any:
    return conf.getimport("email", "email_backend")


def _send_by_backend(letter: Letter) -> None:
    send = partial(
        _load_backend(),
        letter.to,
        letter.subject,
        letter.html,
        conn_id=option("email", "email_conn_id"),
        from_email=option("email", "from_email") or None,
    )
    try:
        send(custom_headers=letter.headers)
    except TypeError as error:  # Airflow 3 passes no headers, so a backend need not take them
        if "custom_headers" not in str(error):
            raise
        send()
