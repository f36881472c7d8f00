import sys
from argparse import Namespace
from datetime import timedelta

from ..host.config import settings
from ..journal import lease, migrate, retention
from ..model.events import now
from ..sinks import registry


def run(args: Namespace) -> int:
    if settings().problems:
        sys.exit(f"Nothing was pruned. {' '.join(settings().problems.values())}")
    migrate.require_current()
    with lease.writing(None) as db:
        for sink in registry.archives(settings()):  # even if no courier has met it yet
            sink.register(db)
    before = args.before or now() - timedelta(days=settings().retention_days)
    dropped = sum(iter(lambda: retention.prune(before), 0))
    retention.prune_incidents(before, None, has_archive=bool(registry.archives(settings())))
    retention.prune_loads(before, None)
    time = f"{before:%Y-%m-%d %H:%M} UTC"
    print(f"Dropped {dropped:,} events of runs from before {time}.", file=args.out)
    return 0
