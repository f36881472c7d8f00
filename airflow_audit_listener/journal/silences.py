"""Starts and ends silences, for the command and the page."""

from dataclasses import replace
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.engine import Connection

from ..host.secrets import redact
from ..model.events import now
from ..model.incidents import Silence
from . import lease, records
from .schema import silence

LONGEST_TEXT = 1000  # of the reason, and of each list of globs


def in_force(db: Connection) -> list[Silence]:
    return records.read(db, Silence, silence.c.expires_at > now())


def start(one: Silence) -> int:
    """Returns its number."""
    one = replace(one, reason=redact(one.reason, LONGEST_TEXT), created_by=one.created_by[:250])
    with lease.writing(None) as db:
        records.save(db, [one])
        return int(db.execute(select(func.max(silence.c.id))).scalar_one())


def end(**matching: Any) -> bool:
    """Returns whether any was in force."""
    ending = silence.update().filter_by(**matching).where(silence.c.expires_at > now())
    with lease.writing(None) as db:
        return bool(db.execute(ending.values(expires_at=now())).rowcount)
