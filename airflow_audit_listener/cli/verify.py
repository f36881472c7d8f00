import sys
from argparse import Namespace
from collections import deque
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import chain, count, islice
from typing import Any, TextIO

from rich.progress import Progress

from .. import journal
from ..host.config import settings
from ..host.database import engine
from ..host.tables import runs
from ..journal import lease, migrate
from ..model.events import label_of, now
from ..model.seals import row_of
from ..reconciler.draft import Look
from ..reconciler.run import survey
from ..sinks.snowflake.sink import SnowflakeSink
from ..verification import archive
from ..verification.differences import Difference, day_of_row
from . import output

_ON_ITS_WAY = timedelta(seconds=30)
_SHOWN = 100
_OF_ROW = ["dag_id", "run_id", "task_id", "map_index", "try_number", "phase", "status", "audit_id"]
_COLUMNS = ["difference", *_OF_ROW, "table", "day", "detail", "mend"]


def run(args: Namespace) -> int:
    migrate.require_current()
    if problem := settings().why_not_recording:
        sys.exit(problem)
    has_snowflake, notes, counter = SnowflakeSink.is_configured(settings()), list[str](), count()
    if args.seal and not has_snowflake:
        sys.exit("Seals are of the rows in Snowflake, and no connection to it is configured.")
    with output.progress() as progress:
        found = _against_airflow(args.since, progress)
        if has_snowflake:
            found = chain(
                found, archive.differences(settings(), args.since, args.seal, progress, notes)
            )
        if args.accept:
            found = archive.accepting(found, settings(), args.accept, notes)
        rows = (_row(one) for one, _ in zip(found, counter, strict=False))
        if args.format != "table":
            output.write(args.out, args.format, _COLUMNS, rows, "")
        shown = list(islice(rows, _SHOWN))
        deque(rows, 0)
    total = next(counter)
    if args.format == "table":
        agreed = (
            "Airflow, the journal and Snowflake" if has_snowflake else "Airflow and the journal"
        )
        _print(args.out, shown, total, f"{agreed} agree.")
    for note in notes:
        print(note, file=args.out if args.format == "table" else sys.stderr)
    return int(bool(total))


def _row(one: Difference) -> dict[str, Any]:
    of_row = {name: one.row.get(name) for name in _OF_ROW}
    day = one.day or (day_of_row(one.row) if one.row else None)
    where = {"table": one.table, "day": day, "detail": one.detail, "mend": one.mend}
    return {"difference": one.what} | of_row | where


def _print(out: TextIO, rows: list[dict[str, Any]], total: int, if_none: str) -> None:
    for row in rows:
        task = (
            row["task_id"]
            and f"{label_of(row['task_id'], row['map_index'])} try {row['try_number']}"
        )
        names = (row["dag_id"], row["run_id"], task, row["phase"], row["audit_id"])
        row["row"] = " ".join(filter(None, names))
    output.write(out, "table", ("difference", "table", "day", "row", "detail"), rows, if_none)
    if total > len(rows):
        print(f"Only the first {len(rows)} of {total:,}; --format csv has all.", file=out)
    if mends := [row["mend"] for row in rows if row["mend"]]:
        print("\nTo mend it, an owner of the tables runs:\n", *mends, sep="\n", file=out)


def _against_airflow(since: datetime, progress: Progress) -> Iterator[Difference]:
    """What the reconciler would still add, were it to look at every run now."""
    with engine().connect() as db:
        watching_since = lease.read(db).watching_since or now()
        refs = runs.changed_since(db, max(since, watching_since)) | journal.open_runs(db)
    audited = sorted(ref for ref in refs if settings().audits(ref.dag_id))
    for ref in progress.track(audited, description="Airflow's runs"):
        look = Look(settings(), now(), watching_since)
        for event in survey(ref, look).comparison.events:
            if event.event_time < look.now - _ON_ITS_WAY:
                yield Difference("not in the journal", row=row_of(event))
