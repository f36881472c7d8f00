"""Decides who is owed a mail, and when. Pure functions of events, stored mails and the time."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from ...events import START, Event
from ...settings import Settings

STORM_WINDOW = timedelta(minutes=5)
UNSENT = ("pending", "held")  # held: for a roll-up


@dataclass(kw_only=True)
class Mail:
    """Tells one recipient of a run's events from `first_seq` to `last_seq`."""

    id: int | None = None
    recipient: str
    run_key: str
    pass_id: str
    first_seq: int
    last_seq: int
    state: str = "pending"  # or held, sent, rolled_up, refused, dropped
    due_at: datetime | None = None  # None: when the run ends
    sent_at: datetime | None = None
    message_id: str | None = None
    subject: str | None = None
    reason: str | None = None


def recipients_of(event: Event, settings: Settings) -> list[str]:
    """Those who must hear of this event: a final failure, or a run that failed of itself."""
    if event.historic or not (event.is_final_failure or "unfinished" in event.context):
        return []
    of_unfinished = (one for many in event.context.get("unfinished", {}).values() for one in many)
    named = [*event.context.get("recipients", ()), *of_unfinished, *settings.email_to]
    return list(dict.fromkeys(named))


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
        if this_pass and this_pass[-1].state in UNSENT:
            this_pass[-1].last_seq = event.seq
            continue
        due_at: datetime | None = event.event_time + timedelta(seconds=settings.email_hold)
        if event.pass_id in ended_passes:
            due_at = event.event_time
        elif this_pass:  # they have heard of this run, and get one follow-up at its end
            due_at = None
        mails.append(
            Mail(
                recipient=recipient,
                run_key=event.run_key,
                pass_id=event.pass_id,
                first_seq=event.seq,
                last_seq=event.seq,
                due_at=due_at,
            )
        )
    if ends_run(event):
        for mail in mails:
            if mail.state in UNSENT and mail.first_seq <= event.seq:
                mail.due_at = min(mail.due_at or event.event_time, event.event_time)


class Dispatch(NamedTuple):
    send: Sequence[Mail] = ()
    hold: Sequence[Mail] = ()
    roll_up: Sequence[Mail] = ()


def dispatch(due: Sequence[Mail], recent: Sequence[Mail], limit: int) -> Dispatch:
    """One recipient's due mails, given those that went to them in the last STORM_WINDOW."""
    if not limit:
        return Dispatch(send=due)
    in_storm = any(mail.state in ("held", "rolled_up") for mail in (*due, *recent))
    if in_storm and not recent:
        return Dispatch(roll_up=due)
    room = 0 if in_storm else max(0, limit - len(recent))
    return Dispatch(send=due[:room], hold=[mail for mail in due[room:] if mail.state != "held"])
