from argparse import Namespace
from dataclasses import asdict

from ..host.config import settings
from ..host.database import engine
from ..journal import migrate, seals
from ..sinks import health
from ..sinks.snowflake.sink import OWED
from . import output

_COLUMNS = ("name", "pending", "oldest_pending", "last_success", "set_aside", "last_error")


def run(args: Namespace) -> int:
    migrate.require_current()
    with engine().connect() as db:
        state, seal = health.read(db), seals.latest(db, seals.IS_CLOSED)
    problems = [*settings().problems.values(), *state.problems()]
    sealed = seal and {"number": seal.id, "digest": seal.digest, "sealed_at": seal.sealed_at}
    summary = {"healthy": not problems, "problems": problems, "seal": sealed, **asdict(state)}
    if args.format == "json":
        print(output.as_json(summary), file=args.out)
    elif args.format == "csv":
        output.write(args.out, "csv", _COLUMNS, summary["sinks"], "")
    else:
        heartbeat = output.cell(state.heartbeat_at) or "never"
        print(f"Leader:  {state.leader or 'none'} (last heartbeat {heartbeat})", file=args.out)
        print(f"Journal: {state.journal_events:,} events", file=args.out)
        told = seal and f"{seal.digest} (number {seal.id}, {output.cell(seal.sealed_at)})"
        print(f"Seal:    {told or 'none yet'}\n", file=args.out)
        output.write(args.out, "table", _COLUMNS, summary["sinks"], "No sink is registered yet.")
        if owed := [f"{statement};" for sink in state.sinks for statement in sink.owed]:
            print(f"\n{OWED}", *owed, sep="\n", file=args.out)
        verdict = [f"Unhealthy: {output.cell(problem)}" for problem in problems] or ["Healthy."]
        print("", *verdict, sep="\n", file=args.out)
    return int(bool(problems))
