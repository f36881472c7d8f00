"""Decides who is owed a mail, and when. Pure functions of events, stored mails and the time."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from ...journal.mails import DEFERRED, HELD, PAUSED, PENDING, ROLLED_UP, SENT, TO_SEND, Mail
from ...model.events import START, Event
from ...model.settings import Settings

STORM_WINDOW = timedelta(minutes=5)
UNREADABLE = "email_to"  # stands for its bad addresses, until they are mended
_PAUSES = (timedelta(seconds=5), timedelta(minutes=15))
_UNSENT = (*TO_SEND, PAUSED)


def is_news(event: Event) -> bool:
    """A final failure, or a run that failed of itself."""
    return not event.historic and (event.is_final_failure or "unfinished" in event.context)


def named_in(event: Event) -> list[str]:
    of_unfinished = (one for many in event.context.get("unfinished", {}).values() for one in many)
    return [*event.context.get("recipients", ()), *of_unfinished]


def recipients_of(event: Event, settings: Settings) -> list[str]:
    if not is_news(event):
        return []
    unreadable = [UNREADABLE] if "email_to" in settings.problems else []
    return list(dict.fromkeys([*named_in(event), *settings.email_to, *unreadable]))


def ends_run(event: Event) -> bool:
    return event.is_run and event.phase != START


def take(
    event: Event, mails: list[Mail], ended_passes: Collection[str], settings: Settings
) -> None:
    """Fold an event into the mails of its run. Taking it a second time changes nothing."""
    for recipient in recipients_of(event, settings):
        own = [mail for mail in mails if mail.recipient == recipient]
        if any(mail.last_seq >= event.seq for mail in own):
            continue
        this_pass = [mail for mail in own if mail.pass_id == event.pass_id]
        if this_pass and this_pass[-1].state in _UNSENT:
            this_pass[-1].last_seq = event.seq
            continue
        due_at: datetime | None = event.event_time + timedelta(seconds=settings.email_hold)
        if event.pass_id in ended_passes:
            due_at = event.event_time
        elif this_pass:  # they have heard of this run, and get one follow-up at its end
            due_at = None
        state = PAUSED if recipient == UNREADABLE else PENDING
        about = (event.run_key, event.pass_id, event.seq, event.seq)
        mails.append(Mail(recipient, *about, state=state, due_at=due_at))
    if ends_run(event):
        for mail in mails:
            if mail.state in _UNSENT and mail.first_seq <= event.seq:
                mail.due_at = min(mail.due_at or event.event_time, event.event_time)


def resume(paused: Mail, mails: Sequence[Mail], settings: Settings) -> list[Mail]:
    """What the addresses in a mended `email_to` have missed of one run."""
    covering = (one for one in mails if one.first_seq <= paused.first_seq <= one.last_seq)
    told = {one.recipient for one in covering if one.last_seq >= paused.last_seq}
    missed = (address for address in settings.email_to if address not in told)
    return [replace(paused, id=None, recipient=address, state=PENDING) for address in missed]


def next_try(mail: Mail) -> datetime | None:
    """The pause of a deferred mail grows with its age."""
    if mail.state != DEFERRED or not (mail.tried_at and mail.due_at):
        return mail.due_at
    return mail.tried_at + min(max(mail.tried_at - mail.due_at, _PAUSES[0]), _PAUSES[1])


class Dispatch(NamedTuple):
    send: Sequence[Mail] = ()
    hold: Sequence[Mail] = ()
    roll_up: Sequence[Mail] = ()
    summarise: Sequence[Mail] = ()


def is_late(mail: Mail, late_before: datetime) -> bool:
    return mail.state != HELD and mail.due_at is not None and mail.due_at < late_before


def dispatch(
    due: Sequence[Mail], recent: Sequence[Mail], limit: int, late_before: datetime
) -> Dispatch:
    """One recipient's due mails, given those that went to them in the last STORM_WINDOW."""
    if sum(is_late(mail, late_before) for mail in due) > 1:
        return Dispatch(summarise=due)
    if not limit:
        return Dispatch(send=due)
    recent = [mail for mail in recent if mail.state in (SENT, ROLLED_UP)]
    in_storm = any(mail.state in (HELD, ROLLED_UP) for mail in (*due, *recent))
    if in_storm and not recent:
        return Dispatch(roll_up=due)
    room = 0 if in_storm else max(0, limit - len(recent))
    return Dispatch(send=due[:room], hold=[mail for mail in due[room:] if mail.state != HELD])
