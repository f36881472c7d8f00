import sys
from argparse import Namespace

from .. import journal
from ..host.config import settings
from ..host.database import engine
from ..host.tables import runs
from ..journal import lease, migrate
from ..model.events import now
from ..reconciler.draft import Look
from ..reconciler.run import reconcile
from ..reconciler.sweep import watched_from
from . import output


def run(args: Namespace) -> int:
    if problem := settings().why_not_recording:
        sys.exit(problem)
    migrate.upgrade()
    # Later runs are the courier's: taking them here would cost them their mail and spans.
    with engine().connect() as db:
        ended = runs.ended_between(db, args.since, watched_from(lease.read(db)))
        still_open = journal.open_runs(db)
    refs = [ref for ref in ended if settings().audits(ref.dag_id) and ref not in still_open]
    added = 0
    with output.progress() as progress:
        for ref in progress.track(refs, description="Importing runs"):
            look = Look(settings(), now(), watching_since=now(), backfill=True)
            comparison = reconcile(ref, look, term=None).comparison
            added += len(comparison.events) + len(comparison.changes)
    print(f"Added {added:,} rows from {len(refs):,} runs.", file=args.out)
    return 0
