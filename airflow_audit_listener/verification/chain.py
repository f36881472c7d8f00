"""Checks the seals themselves: the chain in Airflow's database, and its copy in Snowflake."""

import json
from collections.abc import Iterator, Sequence

from ..host.database import engine
from ..journal import records, schema
from ..model.seals import Period, Row, Seal, Sealing, Tally, add_up
from ..sinks.snowflake.records import row_of_seal
from ..sinks.snowflake.stored import StoredTable
from ..sinks.snowflake.tables import IS_AMONG
from . import differences
from .differences import Difference


def in_airflow(seals: Sequence[Seal], kept: str | None) -> Iterator[Difference]:
    """`kept` is the digest of a seal that was noted elsewhere."""
    previous = None
    for seal in seals:
        if seal.previous != previous or seal.digest not in (None, seal.due_digest()):
            yield Difference("the chain is broken", "audit_seal", detail=f"at seal {seal.id}")
        previous = seal.digest
    if kept and kept not in {seal.digest for seal in seals}:
        yield Difference("the chain is another", "audit_seal", detail=f"it has no seal {kept}")


def in_snowflake(
    stored: StoredTable, seals: Sequence[Seal], sealing: Sealing, ours: set[str]
) -> Iterator[Difference]:
    there = stored.read(f"deployment {IS_AMONG}", json.dumps(sorted(ours)))
    for seal in (seal for seal in seals if seal.digest):
        copies = there.pop(seal.digest, [])
        if (copies or seal.is_archived) and (
            found := differences.of_known_row(stored.table, row_of_seal(seal), copies)
        ):
            yield found
    accepted = add_up(seals)
    for loaded_at, row in (copy for copies in there.values() for copy in copies):
        # Each is a period of its own, so that one left by a restore can be accepted.
        tally = Tally.of(sealing.secret, row)
        period = Period("seals", f"{tally.total:x}"[:32], row["deployment"])
        if not (sealing.predates(row, loaded_at) or accepted[period].rows or _is_new(row)):
            yield differences.inserted(stored.table, row, {period: tally})


def _is_new(row: Row) -> bool:
    """Whether the courier has made it while we were reading."""
    with engine().connect() as db:
        return bool(records.read(db, Seal, schema.seal.c.digest == row.get("audit_id", "")))
