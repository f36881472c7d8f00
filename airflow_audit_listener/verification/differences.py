"""What differs, and the statements that mend it."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from ..model.events import now
from ..model.seals import (
    EPOCH,
    MICROSECOND,
    Period,
    Row,
    Tallies,
    Tally,
    day_of,
    microseconds,
    plain,
)
from ..plumbing.text import count_of, one_line
from ..sinks.snowflake.stored import Stored
from ..sinks.snowflake.tables import IN_MICROSECONDS, Table

END_OF_TIME = datetime(9000, 1, 1, tzinfo=UTC)  # Snowflake's calendar goes on longer than Python's
_LAST_TIME = microseconds(END_OF_TIME)
UNDATED = "undated"
_RESEND = "-- Then `airflow-audit flush --resend` sends it again, and seals it."


class Difference(NamedTuple):
    what: str
    table: str = ""
    row: Mapping[str, Any] = {}  # as far as it is known; else `day` says where it is
    detail: str = ""
    mend: str = ""
    day: str = ""
    surplus: Mapping[Period, Tally] = {}  # for a seal to accept, if the journal cannot help


def of_known_row(
    table: Table, row: Row, copies: Sequence[Stored], *, is_sealed: bool = True
) -> Difference | None:
    """Between a row that we still have, and those that have its id."""
    mend = f"{_delete(table, row)}\n{_insert(table, row) if is_sealed else _RESEND}"
    if not copies:
        return Difference("not in Snowflake", table.name, row, mend=mend)
    if copies[1:]:
        return Difference("doubled in Snowflake", table.name, row, f"{len(copies)} rows", mend)
    due, found = plain(row), copies[0].row
    edits = [
        f"{name} is {_shown(table, name, found)}, not {_shown(table, name, due)}"
        for name in table.columns
        if found.get(name) != due.get(name)
    ]
    return (
        Difference("differs in Snowflake", table.name, row, "; ".join(edits), mend)
        if edits
        else None
    )


def doubled(table: Table, copies: Sequence[Stored]) -> Difference:
    """Of a row that we no longer have. The first to have landed is kept, by a copy set apart."""
    loaded_at, row = copies[0]
    time = _literal((_time(loaded_at) or now()) - timedelta(seconds=1))
    first = f"FROM {table.name} AS t WHERE {_has_id(row)} ORDER BY t.loaded_at LIMIT 1"
    mend = (
        f"INSERT INTO {table.name} SELECT * REPLACE ({time} AS loaded_at) {first};\n"
        f"DELETE FROM {table.name} WHERE {_has_id(row)} AND COALESCE(loaded_at > {time}, TRUE);"
    )
    return Difference("doubled in Snowflake", table.name, row, f"{len(copies)} rows", mend)


def inserted(table: Table, row: Row, surplus: Tallies) -> Difference:
    time = IN_MICROSECONDS.format("event_time")
    same = [
        _has_id(row),
        _equals("deployment", row["deployment"]),
        _equals(time, row.get("event_time")),
    ]
    mend = f"DELETE FROM {table.name} WHERE {' AND '.join(same)};"
    return Difference("inserted in Snowflake", table.name, row, "in no seal", mend, surplus=surplus)


def of_period(table: Table, period: Period, surplus: Tally) -> Difference:
    count = count_of(abs(surplus.rows), "row")
    detail = f"{count} too {'many' if surplus.rows > 0 else 'few'}" if surplus.rows else "edited"
    day = f"CONVERT_TIMEZONE('UTC', event_time)::DATE = {_literal(period.day)}"
    mend = (
        "-- The journal no longer has these rows. Time Travel shows them as they were:\n"
        f"-- SELECT * FROM {table.name} AT(OFFSET => -3600) WHERE {day};"
    )
    what = "differs from the seals"
    return Difference(what, table.name, {}, detail, mend, period.day, {period: surplus})


def day_of_row(row: Mapping[str, Any]) -> str:
    time = row.get("event_time")
    time = time if isinstance(time, datetime) else _time(time)
    return day_of(time) if time else UNDATED


def _time(count: int | None) -> datetime | None:
    return EPOCH + count * MICROSECOND if count is not None and 0 <= count < _LAST_TIME else None


def _shown(table: Table, name: str, row: Row) -> str:
    value = row.get(name)
    if table.columns[name] == "TIMESTAMP_TZ" and (time := _time(value)):
        return time.isoformat()
    return "NULL" if value is None else one_line(str(value), 200)


def _delete(table: Table, row: Row) -> str:
    return f"DELETE FROM {table.name} WHERE {_has_id(row)};"


def _insert(table: Table, row: Row) -> str:
    values = ", ".join([*map(_literal, row.values()), "CURRENT_TIMESTAMP()"])
    return f"INSERT INTO {table.name} ({', '.join(row)}, loaded_at) SELECT {values};"


def _has_id(row: Row) -> str:
    return _equals("audit_id", row.get("audit_id"))


def _equals(column: str, value: object) -> str:
    return f"{column} IS NULL" if value is None else f"{column} = {_literal(value)}"


def _literal(value: object) -> str:
    """On one line, and with nothing in it that a terminal or a client's variables would act on."""
    if isinstance(value, datetime):
        return f"'{value.isoformat()}'::TIMESTAMP_TZ"
    if isinstance(value, dict):
        return f"PARSE_JSON({_literal(json.dumps(value))})"
    if not isinstance(value, str):
        return repr(value).upper()

    def escaped(char: str) -> str:
        is_plain = (char.isprintable() or char > "\uffff") and char not in "'\\$&"
        return char if is_plain else f"\\u{ord(char):04x}"

    return f"'{''.join(map(escaped, value))}'"
