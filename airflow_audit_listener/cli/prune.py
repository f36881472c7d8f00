import sys
from argparse import Namespace
from datetime import timedelta

from ..host.config import settings
from ..journal import cursors, lease, migrate, retention
from ..model.events import now


def run(args: Namespace) -> int:
    if settings().problems:
        sys.exit(f"Nothing was pruned. {' '.join(settings().problems.values())}")
    migrate.require_current()
    if settings().snowflake_conn_id:  # it is owed every row, even if no courier has met it yet
        with lease.writing(None) as db:
            cursors.register(db, [cursors.SNOWFLAKE])
    before = args.before or now() - timedelta(days=settings().retention_days)
    dropped = sum(iter(lambda: retention.prune(before), 0))
    print(
        f"Dropped {dropped:,} events of runs from before {before:%Y-%m-%d %H:%M} UTC.",
        file=args.out,
    )
    return 0
