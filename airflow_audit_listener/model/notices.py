"""What each recipient is owed, what they are told, and what they then know."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from .incidents import Incident, topic_of
from .routes import FAILED
from .stored import Share

# The forms of items and notices. Only an item is SILENCED, and only a notice gathers.
RUN, REMINDER, RECOVERY = "run", "reminder", "recovery"
SILENCED = "silenced"
ROLL_UP, SUMMARY = "roll_up", "summary"

# The states of an item.
PENDING = "pending"
HELD = "held"  # to be gathered with others
DEFERRED = "deferred"  # turned away for now, by a server that takes other mail
PAUSED = "paused"  # for whoever a bad route or address turns out to mean
REFUSED = "refused"
COUNTED = "counted"  # in a later item
DROPPED = "dropped"
STATE_ONCE_SENT = {
    RUN: "sent",
    ROLL_UP: "rolled_up",
    SUMMARY: "summarised",
    REMINDER: "reminded",
    RECOVERY: "recovered",
}
TO_SEND = (PENDING, HELD, DEFERRED)
UNSETTLED = (*TO_SEND, PAUSED, REFUSED)

MAIL = "mail"
TO_CONNECTION = "to."  # and its id


def sink_of(recipient: str) -> str:
    return MAIL if "@" in recipient else TO_CONNECTION + recipient


def seqs_of(share: Share) -> list[int]:
    return sorted(seq for seqs in share["tasks"].values() for seq in seqs)


@dataclass(kw_only=True, slots=True)
class Item:
    """What one recipient is owed about one pass, about repeats up to it, or about a recovery."""

    id: int | None = None
    sink: str
    recipient: str
    form: str = RUN
    dag_id: str
    kind: str = FAILED
    causes: dict[str, Share] = field(default_factory=dict)
    run_key: str
    pass_id: str
    first_seq: int
    last_seq: int
    first_at: datetime
    runs: int = 0  # that no other item of theirs counts
    run_ids: list[str] = field(default_factory=list)  # the latest of them
    is_by_hand: bool = False
    state: str = PENDING
    due_at: datetime | None = None  # None: when its run or its silence ends
    tried_at: datetime | None = None
    sent_at: datetime | None = None
    message_id: str | None = None
    subject: str | None = None
    reason: str | None = None

    @property
    def topics(self) -> list[str]:
        return [topic_of(self.dag_id, self.kind, cause) for cause in self.causes]

    @property
    def seqs(self) -> set[int]:
        return {seq for share in self.causes.values() for seq in seqs_of(share)}

    def is_due(self, now: datetime) -> bool:
        return self.due_at is not None and self.due_at <= now


@dataclass(kw_only=True, slots=True)
class Thread:
    """What one recipient was last told of one topic."""

    id: str
    recipient: str
    topic: str
    is_open: bool
    told_at: datetime
    pass_id: str
    alert: str  # the key of a pager's alert, shared by the topics that were first told together
    example: str
    tasks: list[str]
    message_id: str | None = None  # of the notice to reply to
    subject: str | None = None


class Notice(NamedTuple):
    form: str
    items: Sequence[Item]  # the one that it is mainly about comes first
    incidents: Mapping[str, Incident]  # the latest of each topic
    decided_at: datetime

    @property
    def recipient(self) -> str:
        return self.items[0].recipient

    @property
    def runs(self) -> int:
        return sum(item.runs for item in self.items)
