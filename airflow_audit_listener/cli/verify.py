import sys
from argparse import Namespace
from collections.abc import Iterator
from datetime import datetime, timedelta

from sqlalchemy import select

from .. import journal
from ..host.config import settings
from ..host.tables import runs
from ..host.tables.database import engine
from ..journal import cursors, lease, migrate
from ..journal.schema import event as events
from ..journal.schema import set_aside
from ..model.events import Event, now
from ..reconciler.draft import Look
from ..reconciler.run import plan
from ..sinks.snowflake.sink import SnowflakeSink
from . import output

_ON_ITS_WAY = timedelta(seconds=30)
_PAGE = 10_000
_COLUMNS = (
    "difference",
    "dag_id",
    "run_id",
    "task_id",
    "map_index",
    "try_number",
    "phase",
    "status",
)


def run(args: Namespace) -> int:
    migrate.require_current()
    if problem := settings().why_not_recording:
        sys.exit(problem)
    found = [*_against_airflow(args.since), *_against_snowflake(args.since)]
    rows = [
        {"difference": what, **{name: getattr(event, name) for name in _COLUMNS[1:]}}
        for what, event in found
    ]
    compared = (
        "Airflow, the journal and Snowflake"
        if settings().snowflake_conn_id
        else "Airflow and the journal"
    )
    output.write(args.out, args.format, _COLUMNS, rows, f"{compared} agree.")
    return int(bool(rows))


def _against_airflow(since: datetime) -> Iterator[tuple[str, Event]]:
    """What the reconciler would still add, were it to look at every run now."""
    with engine().connect() as db:
        watching_since = lease.read(db).watching_since or now()
        refs = runs.changed_since(db, max(since, watching_since)) | journal.open_runs(db)
    for ref in sorted(ref for ref in refs if settings().audits(ref.dag_id)):
        look = Look(settings(), now(), watching_since)
        for event in plan(ref, look).comparison.events:
            if event.event_time < look.now - _ON_ITS_WAY:
                yield "not in the journal", event


def _against_snowflake(since: datetime) -> Iterator[tuple[str, Event]]:
    if not settings().snowflake_conn_id:
        return
    with engine().connect() as db:
        state = cursors.read_all(db).get(cursors.SNOWFLAKE)
        refused = set(
            db.execute(select(set_aside.c.seq).filter_by(sink=cursors.SNOWFLAKE)).scalars()
        )
    sink, after = SnowflakeSink(settings()), 0
    flushed = (events.c.event_time >= since, events.c.seq <= (state.acked_seq if state else 0))
    try:
        while True:
            with engine().connect() as db:
                page = journal.read(db, *flushed, events.c.seq > after, limit=_PAGE, brief=True)
            if not page:
                return
            statuses = sink.statuses(page)
            for event in page:
                if not (landed := statuses[event.seq]):
                    yield "set aside" if event.seq in refused else "not in Snowflake", event
                elif landed != [event.status]:
                    yield "doubled in Snowflake" if landed[1:] else "differs in Snowflake", event
            after = page[-1].seq
    finally:
        sink.close()
