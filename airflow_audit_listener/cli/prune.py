import sys
from argparse import Namespace
from datetime import timedelta

from sqlalchemy import func, select

from ..host.config import settings
from ..host.database import engine
from ..journal import lease, migrate, retention, seals
from ..journal.schema import event
from ..model.events import now
from ..sinks import registry
from . import output


def run(args: Namespace) -> int:
    if settings().problems:
        sys.exit(f"Nothing was pruned. {' '.join(settings().problems.values())}")
    migrate.require_current()
    with lease.writing(None) as db:
        for sink in registry.archives(settings()):  # even if no courier has met it yet
            sink.register(db)
        seals.close(db)
    before, dropped = args.before or now() - timedelta(days=settings().retention_days), 0
    with engine().connect() as db:
        old = db.scalar(select(func.count()).where(event.c.event_time < before))
    with output.progress() as progress:
        bar = progress.add_task("Pruning", total=old)
        while batch := retention.prune(before):
            dropped += batch
            progress.advance(bar, batch)
    retention.prune_incidents(before, None, has_archive=bool(registry.archives(settings())))
    retention.prune_loads(before, None)
    time = f"{before:%Y-%m-%d %H:%M} UTC"
    print(f"Dropped {dropped:,} events from before {time}.", file=args.out)
    return 0
