import getpass
import sys
from argparse import Namespace
from contextlib import suppress

from ..host.database import engine
from ..host.tables import dags
from ..journal import migrate, silences
from ..model.events import now
from ..model.incidents import Silence
from ..model.routes import matches
from ..model.settings import globs
from . import output

_COLUMNS = (
    "id",
    "dag",
    "task",
    "kind",
    "expires_at",
    "created_by",
    "created_at",
    "reason",
    "cause",
)


def run(args: Namespace) -> int:
    migrate.require_current()
    {"add": _add, "list": _list, "remove": _remove}[args.action](args)
    return 0


def _add(args: Namespace) -> None:
    if not (reason := args.reason.strip()):
        sys.exit("Give a --reason, for whoever finds this silence.")
    silence = Silence(
        dag=_globs("--dag", args.dag),
        task=_globs("--task", args.task),
        kind=args.kind,
        reason=reason,
        created_by=getpass.getuser(),
        created_at=now(),
        expires_at=now() + args.length,
    )
    with engine().connect() as db:
        covered = sum(matches(dag_id, silence.dag.split(",")) for dag_id in dags.living(db))
    number = silences.start(silence)
    until = output.cell(silence.expires_at)
    print(
        f"Silence {number} lasts until {until} UTC. DAGs that it matches: {covered:,}.",
        file=args.out,
    )


def _globs(option: str, typed: str) -> str:
    with suppress(ValueError):
        if len(typed) <= silences.LONGEST_TEXT and (found := globs(typed)):
            return ",".join(found)
    sys.exit(f"{option} is {typed[:100]!r}; use globs such as 'sales_*', separated by commas.")


def _list(args: Namespace) -> None:
    with engine().connect() as db:
        rows = [{name: getattr(one, name) for name in _COLUMNS} for one in silences.in_force(db)]
    output.write(args.out, args.format, _COLUMNS, rows, "No silence is in force.")


def _remove(args: Namespace) -> None:
    if not silences.end(id=args.id):
        sys.exit(f"No silence {args.id} is in force; see `airflow-audit silence list`.")
    print(f"Silence {args.id} has ended. What is still failing will be announced.", file=args.out)
