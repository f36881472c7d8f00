from argparse import Namespace
from dataclasses import asdict

from ..host.config import settings
from ..host.database import engine
from ..journal import migrate
from ..sinks import health
from . import output

_COLUMNS = ("name", "pending", "oldest_pending", "last_success", "set_aside", "last_error")


def run(args: Namespace) -> int:
    migrate.require_current()
    with engine().connect() as db:
        state = health.read(db)
    problems = [*settings().problems.values(), *state.problems()]
    summary = {"healthy": not problems, "problems": problems, **asdict(state)}
    if args.format == "json":
        print(output.as_json(summary), file=args.out)
    elif args.format == "csv":
        output.write(args.out, "csv", _COLUMNS, summary["sinks"], "")
    else:
        heartbeat = output.cell(state.heartbeat_at) or "never"
        print(f"Leader:  {state.leader or 'none'} (last heartbeat {heartbeat})", file=args.out)
        print(f"Journal: {state.journal_events:,} events\n", file=args.out)
        output.write(args.out, "table", _COLUMNS, summary["sinks"], "No sink is registered yet.")
        verdict = [f"Unhealthy: {output.cell(problem)}" for problem in problems] or ["Healthy."]
        print("", *verdict, sep="\n", file=args.out)
    return int(bool(problems))
