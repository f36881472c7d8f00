"""Checks all that Snowflake should hold."""

import getpass
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from datetime import UTC, datetime
from functools import partial

from rich.progress import Progress
from sqlalchemy import select

from .. import journal
from ..host.database import engine
from ..host.secrets import redact
from ..journal import cursors, lease, records, seals
from ..journal.schema import event as events
from ..journal.schema import set_aside
from ..model.changes import Change
from ..model.events import TABLES, now
from ..model.seals import Seal, Sealing, Tallies, Tally, add_up, row_of
from ..model.settings import Settings
from ..plumbing.batching import BOUND_VALUES, batches, grouped
from ..plumbing.text import count_of, fit, one_line
from ..sinks.snowflake.sink import SnowflakeSink
from ..sinks.snowflake.stored import StoredTable
from . import chain
from .differences import Difference
from .rows import TableCheck

_OTHERS_NAMED = 20
_REPLAY = "`airflow-audit flush --replay` sends it again"


def differences(
    settings: Settings, since: datetime, kept: str | None, progress: Progress, notes: list[str]
) -> Iterator[Difference]:
    """`kept` is the digest of a seal. What is worth saying and is no fault is added to `notes`."""
    since = since.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    with engine().connect() as db:
        all_seals = records.read(db, Seal)
        sealing = seals.sealing(db, all_seals[-1] if all_seals else None, SnowflakeSink.name)
    yield from chain.in_airflow(all_seals, kept)
    sealed, unsealed, others = add_up(all_seals), 0, Counter[str]()
    ours = {settings.deployment, *(period.deployment for period in sealed)}
    ours |= {seal.deployment for seal in all_seals}
    with closing(SnowflakeSink(settings)) as sink:
        session, tables = sink.session, sink.warehouse.tables
        stored = {k: StoredTable(session, t, session.describe(t)) for k, t in tables.items()}
        yield from _set_aside(stored, sealing, since)
        yield from chain.in_snowflake(stored["seals"], all_seals, sealing, ours)
        for key in TABLES:
            check = TableCheck(key, stored[key], sealing, sealed, ours, since)
            bar = progress.add_task(tables[key].name, total=check.windows.rows)
            yield from check.differences(partial(progress.advance, bar))
            unsealed, others = unsealed + check.unsealed, others + check.windows.others
    if unsealed:
        notes.append(f"Unsealed, from before there were seals: {count_of(unsealed, 'row')}.")
    for name, rows in others.most_common(_OTHERS_NAMED):
        notes.append(f"Not checked, of deployment {one_line(name, 250)}: {count_of(rows, 'row')}.")


def _set_aside(
    stored: Mapping[str, StoredTable], sealing: Sealing, since: datetime
) -> Iterator[Difference]:
    """Streaming cannot tell which rows of an append were dropped, so some of these have landed."""
    refused = select(set_aside.c.seq).filter_by(sink=SnowflakeSink.name).where(~cursors.IS_WAITING)
    with engine().connect() as db:
        found = journal.read_all(db, events.c.seq.in_(refused), events.c.event_time >= since)
    for key, own in grouped(found, lambda event: event.table).items():
        for some in batches(own, BOUND_VALUES):
            table, there = stored[key], stored[key].look_up(event.audit_id for event in some)
            for event in some:
                if not any(table.as_landed(event, one, sealing) for one in there[event.audit_id]):
                    yield Difference("set aside", table.table.name, row_of(event), _REPLAY)


def accepting(
    found: Iterator[Difference], settings: Settings, reason: str, notes: list[str]
) -> Iterator[Difference]:
    """Seals what the journal cannot mend as it now stands, and passes on the rest."""
    more: Tallies = defaultdict(Tally)
    for one in found:
        for period, tally in one.surplus.items():
            more[period] = more[period].plus(tally)
        if not one.surplus:
            yield one
    if more:
        target = fit(", ".join(sorted({f"{period.table} {period.day}" for period in more})), 1000)
        change = Change("accept", now(), target, "", getpass.getuser(), {"note": redact(reason)})
        with lease.writing(None) as db:
            last_seq = seals.sealing(db, seals.latest(db), SnowflakeSink.name).last_seq
            seals.amend(db, settings.deployment, more, last_seq)
            journal.append_new(db, [change.event(settings.deployment)])
        notes.append(f"Accepted: {target}.")
