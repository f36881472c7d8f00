"""The SQL that hooks ran, as verbs and counts, and the rows that it wrote."""

import re
from collections.abc import Iterable
from enum import Enum, auto

from ..host.runtime.lineage import Ran
from ..model.stored import Statement

_NOT_CODE = re.compile(
    r"""--[^\n]*|/\*.*?(?:\*/|\Z)|'[^']*'?|"[^"]*"?|\$(\w{0,63})\$.*?(?:\$\1\$|\Z)""", re.DOTALL
)
_VERB = re.compile(r"[\s(]*([A-Z]{2,20})\b")
_BRACKETS = re.compile(r"([()])")
_WRITES = ("INSERT", "UPDATE", "MERGE", "REPLACE", "UPSERT")
_WRITE = re.compile(rf"(?<!FOR )(?<!KEY )\b({'|'.join(_WRITES)})\b(?!\s*\()")
_PLAIN_WRITE = re.compile(rf"\s*({'|'.join(_WRITES)})\b", re.IGNORECASE)
_MAIN_VERB = re.compile(rf"\b({'|'.join(_WRITES)}|DELETE|SELECT)\b")
_CREATE_AS = re.compile(
    r"(?:\s*(?!AS\b)\w+\b){1,5}?\s+(TABLE|MATERIALIZED VIEW)\b.*?\b(AS|CLONE)\b", re.DOTALL
)
_MAY_WRITE = ("CALL", "EXEC", "EXECUTE", "DO", "DECLARE", "LOAD", "REFRESH", "COPY")
_HAS_A_REAL_COUNT = ("SELECT", "DELETE")


class _Effect(Enum):
    NONE = auto()  # a deletion too: it would hide the empty load that follows it
    COUNTED = auto()
    UNCOUNTED = auto()


def _read(code: str, is_postgres: bool) -> tuple[str, _Effect]:
    """Of one statement, in upper case and with no comments or quoted text."""
    verb = first[1] if (first := _VERB.match(code)) else ""
    outer = _outside_brackets(code) if verb in ("WITH", "SELECT", "CREATE", "COPY") else ""
    if verb == "WITH":
        verb = main[1] if (main := _MAIN_VERB.search(outer)) else "SELECT"
        if verb not in _WRITES and _WRITE.search(code):
            return verb, _Effect.UNCOUNTED
    words = outer.split()
    if verb == "COPY" and "TO" in words:
        return verb, _Effect.NONE
    fills = "INTO" in words if verb == "SELECT" else verb == "CREATE" and _CREATE_AS.match(outer)
    if fills or verb == "COPY":  # Snowflake counts the lines of its answer to these
        return verb, _Effect.COUNTED if is_postgres else _Effect.UNCOUNTED
    if verb in _WRITES:
        return verb, _Effect.COUNTED
    is_block = verb == "BEGIN" and _WRITE.search(code)
    return verb, _Effect.UNCOUNTED if is_block or verb in _MAY_WRITE else _Effect.NONE


def _outside_brackets(code: str) -> str:
    depth, outer = 0, []
    for part in _BRACKETS.split(code):
        depth += (part == "(") - (part == ")")
        if not depth and part != ")":
            outer.append(part)
    return " ".join(outer)


def summarise(jobs: Iterable[Ran]) -> tuple[list[Statement], list[int | None]]:
    """The statements, and the rows of each that writes: None where that is not known."""
    statements, written = [], list[int | None]()
    for job in jobs:
        is_one_write = (plain := _PLAIN_WRITE.match(job.sql)) and ";" not in job.sql[:-2]
        sql = plain[0] if plain and is_one_write else job.sql  # its values can be megabytes
        parts = filter(str.strip, _NOT_CODE.sub(" ", sql).upper().split(";"))
        is_postgres = job.conn_type == "postgres"
        *earlier, (verb, effect) = (_read(part, is_postgres) for part in [*parts] or [""])
        # A driver that takes several statements at once counts only the last.
        written += [None for _, one in earlier if one != _Effect.NONE]
        is_real = verb in _HAS_A_REAL_COUNT if effect == _Effect.NONE else effect == _Effect.COUNTED
        rows = job.rows if is_real and isinstance(job.rows, int) else None
        if effect != _Effect.NONE:
            written.append(rows and rows * job.times)
        statement = Statement(verb=verb)
        if rows is not None:
            statement["rows"] = rows
        if job.query_id:
            statement["query_id"] = str(job.query_id)[:250]
        if job.times > 1:
            statement["times"] = job.times
        statements.append(statement)
    return statements, written
