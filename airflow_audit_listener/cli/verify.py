import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, timedelta
from itertools import chain

from sqlalchemy import select

from .. import journal
from ..host.config import settings
from ..host.database import engine
from ..host.tables import runs
from ..journal import cursors, lease, migrate
from ..journal.schema import event as events
from ..journal.schema import set_aside
from ..model.events import Event, now
from ..reconciler.draft import Look
from ..reconciler.run import changes
from ..sinks import registry
from ..sinks.base import Sink
from . import output

_ON_ITS_WAY = timedelta(seconds=30)
_PAGE = 10_000
_COLUMNS = "dag_id run_id task_id map_index try_number phase status"


def run(args: Namespace) -> int:
    migrate.require_current()
    if problem := settings().why_not_recording:
        sys.exit(problem)
    archives, names = registry.archives(settings()), _COLUMNS.split()
    found = chain(_against_airflow(args.since), *(_against(one, args.since) for one in archives))
    rows = [{"difference": what} | {n: getattr(event, n) for n in names} for what, event in found]
    *others, last = "Airflow", "the journal", *(one.name.title() for one in archives)
    agreed = f"{', '.join(others)} and {last} agree."
    output.write(args.out, args.format, ["difference", *names], rows, agreed)
    return int(bool(rows))


def _against_airflow(since: datetime) -> Iterator[tuple[str, Event]]:
    """What the reconciler would still add, were it to look at every run now."""
    with engine().connect() as db:
        watching_since = lease.read(db).watching_since or now()
        refs = runs.changed_since(db, max(since, watching_since)) | journal.open_runs(db)
    for ref in sorted(ref for ref in refs if settings().audits(ref.dag_id)):
        look = Look(settings(), now(), watching_since)
        for event in changes(ref, look).comparison.events:
            if event.event_time < look.now - _ON_ITS_WAY:
                yield "not in the journal", event


def _against(archive: type[Sink], since: datetime) -> Iterator[tuple[str, Event]]:
    with engine().connect() as db:
        state = cursors.read_all(db).get(archive.name)
        refused = set(db.execute(select(set_aside.c.seq).filter_by(sink=archive.name)).scalars())
    there, after = f"in {archive.name.title()}", 0
    flushed = (events.c.event_time >= since, events.c.seq <= (state.acked_seq if state else 0))
    with closing(archive(settings())) as sink:
        while True:
            with engine().connect() as db:
                page = journal.read(db, *flushed, events.c.seq > after, limit=_PAGE, brief=True)
            if not page:
                return
            statuses = sink.statuses(page)
            for event in page:
                if not (landed := statuses[event.seq]):
                    yield "set aside" if event.seq in refused else f"not {there}", event
                elif landed != [event.status]:
                    yield f"doubled {there}" if landed[1:] else f"differs {there}", event
            after = page[-1].seq
