"""Seals: a chain of digests over the rows that were delivered.

Rows are added up by table, day and deployment. A sum does not depend on their order, so a late
row only adds to its day in a later seal.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from . import ids
from .events import TABLES, Event, field_types

Row = dict[str, Any]  # with no entry for NULL

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
_BYTES = 64  # sums of short digests can be made to collide
_MODULUS = 256**_BYTES
_COLUMNS = {table: list(field_types(table)) for table in TABLES}


def row_of(event: Event) -> Row:
    """As its table holds it."""
    row = {name: getattr(event, name) for name in _COLUMNS[event.table]}
    row["dag_id"] = event.dag_id or None
    for name, digits in (event.digits or {}).items():
        row[name] = None if digits is None else _shortened(row[name], digits)
    return {name: value for name, value in row.items() if value is not None}


def _shortened(value: datetime | float, digits: int) -> datetime | float:
    if isinstance(value, datetime):
        return value - timedelta(microseconds=value.microsecond % 10 ** (6 - digits))
    return round(value, digits)


def plain(row: Row) -> Row:
    """Without what Snowflake may change: time zones, the last bits of floats, and JSON's form."""
    return {name: _plain(value) for name, value in row.items()}


def _plain(value: object) -> object:
    if isinstance(value, datetime):
        return microseconds(value)
    if isinstance(value, dict):
        return plain_json(json.dumps(value))
    return plain_float(value) if isinstance(value, float) else value


def plain_float(number: float) -> str:
    return f"{number:.6f}"


def plain_json(text: str) -> str:
    return json.dumps(json.loads(text, parse_float=_plain_number), sort_keys=True)


def _plain_number(text: str) -> float:
    """A VARIANT gives 1.0 back as 1, and prints a double with 16 digits."""
    number = float(text)
    if not number.is_integer() or abs(number) >= 1e16:
        number = float(f"{float(f'{number:.15e}'):.11e}")
    return int(number) if number.is_integer() and abs(number) < 1e16 else number


def microseconds(time: datetime) -> int:
    return (time - EPOCH) // MICROSECOND


class Tally(NamedTuple):
    rows: int = 0
    total: int = 0

    @classmethod
    def of(cls, secret: str, plain_row: Row) -> "Tally":
        """Keyed, so that nobody who lacks the secret can make up rows that add up."""
        return cls(1, int(ids.keyed(secret, json.dumps(plain_row, sort_keys=True), _BYTES), 16))

    def plus(self, other: "Tally") -> "Tally":
        return Tally(self.rows + other.rows, (self.total + other.total) % _MODULUS)

    def minus(self, other: "Tally") -> "Tally":
        return self.plus(Tally(-other.rows, -other.total))


class Period(NamedTuple):
    table: str
    day: str  # of `event_time`, in UTC
    deployment: str


def day_of(time: datetime) -> str:
    return str(time.astimezone(UTC).date())


Tallies = dict[Period, Tally]


@dataclass(kw_only=True, slots=True)
class Seal:
    """Until it has a digest it is open, and takes in the rows that are delivered."""

    id: int
    deployment: str
    last_seq: int
    tallies: dict[str, list[Any]] = field(default_factory=dict)
    sealed_at: datetime | None = None
    previous: str | None = None
    digest: str | None = None
    is_archived: bool = False

    def add(self, more: Mapping[Period, Tally]) -> None:
        own = add_up([self])
        for period, tally in more.items():
            rows, total = own[period].plus(tally)
            self.tallies[" ".join(period)] = [rows, f"{total:x}"]

    def due_digest(self) -> str:
        at = self.sealed_at and microseconds(self.sealed_at)
        content = [self.previous, self.id, self.deployment, at, self.tallies]
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def add_up(seals: Iterable[Seal]) -> Tallies:
    tallies: Tallies = defaultdict(Tally)
    for seal in seals:
        for name, (rows, total) in seal.tallies.items():
            period = Period(*name.split(" ", 2))
            tallies[period] = tallies[period].plus(Tally(rows, int(total, 16)))
    return tallies


class Sealing(NamedTuple):
    """Which rows the seals cover."""

    secret: str
    first_seq: int  # earlier events were delivered before there were seals
    last_seq: int
    # By deployment, the latest `loaded_at` and `event_time` of the rows that were there before.
    unsealed: Mapping[str, list[int]] | None

    def covers(self, event: Event) -> bool:
        in_range = self.first_seq <= event.seq <= self.last_seq
        return in_range if event.is_tallied is None else event.is_tallied

    def predates(self, row: Row, loaded_at: int) -> bool:
        if self.unsealed is None:
            return True
        latest = self.unsealed.get(row.get("deployment", ""))
        return bool(latest and loaded_at <= latest[0] and row.get("event_time", 0) <= latest[1])
