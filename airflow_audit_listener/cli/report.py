import re
import sys
from argparse import Namespace
from collections.abc import Collection
from difflib import get_close_matches

from ..host.database import engine
from ..journal import migrate
from ..reports.catalog import REPORTS
from ..reports.query import Scope, known_dags, known_runs, known_tasks, run_report
from . import output

_TABLE_ROWS = 100
_STATUSES = {
    "attempts": "RUNNING SUCCESS FAILED SKIPPED UPSTREAM_FAILED REMOVED",
    "changes": "SUCCESS FAILED SKIPPED QUEUED",
    "incidents": "OPEN RESOLVED",
}


def run(args: Namespace) -> int:
    migrate.require_current()
    for option in ("task", "run", "status"):
        able = [name for name, one in REPORTS.items() if option in f"{one.picks} {one.reads}"]
        if getattr(args, option) and args.name not in able:
            sys.exit(f"The {args.name} report takes no --{option}. These do: {', '.join(able)}.")
    statuses = _STATUSES.get(args.name, "").split()
    is_table = args.format == "table"
    limit = args.limit or (_TABLE_ROWS if is_table else None)
    with engine().connect() as db:
        typed = _words(args.dag)
        known = known_dags(db) if typed or args.task or args.run else []
        dags = [resolve("DAG", name, known) for name in typed]
        scope = Scope(
            since=args.since,
            dags=dags or None,
            task=args.task and resolve("task", args.task, known_tasks(db, dags or known)),
            run=args.run and resolve("run", args.run, known_runs(db, dags or known, args.run)),
            status=[resolve("status", one, statuses, "This report") for one in _words(args.status)],
            factor=args.factor,
            previous=args.previous,
            limit=limit and limit + is_table,
        )
        columns, rows = run_report(db, args.name, scope)
        if not is_table:
            output.write(args.out, args.format, columns, rows, "")
            return 0
        found = list(rows)
    period = "" if args.name == "running" else f" since {args.since:%Y-%m-%d %H:%M} UTC"
    brief = REPORTS[args.name].brief.split()
    output.write(args.out, "table", brief, found[:limit], f"Nothing in {args.name}{period}.")
    if limit and len(found) > limit:
        print(f"Only the first {limit} rows; use --limit, or --format csv for all.", file=args.out)
    return 0


def _words(typed: list[str] | None) -> list[str]:
    return re.findall(r"""[^\s,;"']+""", ",".join(typed or ()))


def resolve(kind: str, typed: str, known: Collection[str], where: str = "The journal") -> str:
    same = [typed] if typed in known else [name for name in known if name.lower() == typed.lower()]
    if len(same) == 1:
        return same[0]
    near = ", ".join(
        same or get_close_matches(typed, known) or get_close_matches(typed.upper(), known)
    )
    sys.exit(f"{where} has no {kind} {typed!r}." + (f" Did you mean: {near}?" if near else ""))
