import sys
from argparse import Namespace
from datetime import timedelta

from ..host.config import settings
from ..journal import cursors, lease, migrate, retention
from ..model.events import now
from ..sinks import registry


def run(args: Namespace) -> int:
    if settings().problems:
        sys.exit(f"Nothing was pruned. {' '.join(settings().problems.values())}")
    migrate.require_current()
    with lease.writing(None) as db:
        for sink in registry.archives(settings()):  # even if no courier has met it yet
            cursors.register(db, sink.name, with_history=True)
    before = args.before or now() - timedelta(days=settings().retention_days)
    dropped = sum(iter(lambda: retention.prune(before), 0))
    time = f"{before:%Y-%m-%d %H:%M} UTC"
    print(f"Dropped {dropped:,} events of runs from before {time}.", file=args.out)
    return 0
