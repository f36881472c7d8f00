"""Whose fault it is when a mail is turned away: its recipient's, or the whole transport's."""

import re
import smtplib
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from ...model.notices import DEFERRED, PENDING, REFUSED, Item

EVERYONE = 3  # this many recipients turned away, and none served: the transport is down
_GIVE_UP_AFTER = timedelta(days=5)
_STATUS = re.compile(r"\b[45]\.(\d{1,3}\.\d{1,3})\b")  # RFC 3463
_OWN_STATUS = re.compile(r"1\.([1-46]|10)|2\.[1-3]|3\.4|6\.\d+")  # address, mailbox or message
_OWN_CODES = (450, 452, 552)
_OWN_WORDS = re.compile(r"no such user|unknown user|user unknown|mailbox")


class Refusal(NamedTuple):
    is_permanent: bool
    is_plainly_its_own: bool = False  # the answer is about this address or this message


def refusal_of(error: Exception, to: str, *, by_backend: bool) -> Refusal | None:
    """None if it was not this mail that was turned away: the connection, login or sender was."""
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        return _reply(*next(iter(error.recipients.values())))
    if isinstance(error, smtplib.SMTPDataError):
        return _reply(error.smtp_code, error.smtp_error)
    if isinstance(error, smtplib.SMTPNotSupportedError) and not to.isascii():
        return Refusal(is_permanent=True, is_plainly_its_own=True)
    if isinstance(error, ConnectionError | TimeoutError | smtplib.SMTPException):
        return None
    if isinstance(error, OSError) and not by_backend:
        return None
    answer = getattr(error, "response", error)
    status = getattr(answer, "status_code", None) or getattr(answer, "code", None)
    return Refusal(is_permanent=status in (400, 413, 422))


def _reply(code: int, said: bytes | str) -> Refusal | None:
    if code == 421:
        return None
    text = str(said).lower()
    if status := _STATUS.search(text):
        is_own = bool(_OWN_STATUS.fullmatch(status[1]))
    else:
        is_own = code in _OWN_CODES or bool(_OWN_WORDS.search(text))
    return Refusal(code >= 500, is_own and "sender" not in text)


def state_after(
    items: Sequence[Item],
    refusal: Refusal,
    delivered_at: datetime | None,
    turned_away: int,
    now: datetime,
) -> str:
    """PENDING means that the transport is down.

    `delivered_at` is when it last took a mail, and `turned_away` its refused recipients since.
    """
    mail = next(item for item in items if item.is_due(now))  # others may have been taken along
    assert mail.due_at
    is_own = refusal.is_plainly_its_own
    takes_other_mail = delivered_at is not None and delivered_at >= mail.due_at
    if not (takes_other_mail or (is_own and turned_away < EVERYONE)):
        return PENDING
    took_one_between_tries = bool(delivered_at and mail.tried_at and delivered_at > mail.tried_at)
    if refusal.is_permanent and (is_own or took_one_between_tries):
        return REFUSED
    return REFUSED if mail.tried_at and now - mail.due_at > _GIVE_UP_AFTER else DEFERRED
