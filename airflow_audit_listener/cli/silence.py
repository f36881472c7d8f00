import getpass
import sys
from argparse import Namespace
from contextlib import suppress
from dataclasses import asdict

from sqlalchemy import func, select

from ..host.database import engine
from ..host.secrets import redact
from ..host.tables import dags
from ..journal import lease, migrate, records, schema
from ..model.events import now
from ..model.incidents import Silence
from ..model.routes import matches
from ..model.settings import globs
from . import output

_COLUMNS = ("id", "dag", "task", "kind", "expires_at", "created_by", "created_at", "reason")
_LONGEST = 1000  # of the reason, and of each list of globs


def run(args: Namespace) -> int:
    migrate.require_current()
    {"add": _add, "list": _list, "remove": _remove}[args.action](args)
    return 0


def in_force() -> list[Silence]:
    with engine().connect() as db:
        return records.read(db, Silence, schema.silence.c.expires_at > now())


def _add(args: Namespace) -> None:
    if not (reason := redact(args.reason.strip(), _LONGEST)):
        sys.exit("Give a --reason, for whoever finds this silence.")
    silence = Silence(
        dag=_globs("--dag", args.dag),
        task=_globs("--task", args.task),
        kind=args.kind,
        reason=reason,
        created_by=getpass.getuser()[:250],
        created_at=now(),
        expires_at=now() + args.length,
    )
    with engine().connect() as db:
        covered = sum(matches(dag_id, silence.dag.split(",")) for dag_id in dags.living(db))
    with lease.writing(None) as db:
        values = {name: value for name, value in asdict(silence).items() if name != "id"}
        db.execute(schema.silence.insert().values(values))
        number = db.scalar(select(func.max(schema.silence.c.id)))
    until = output.cell(silence.expires_at)
    print(
        f"Silence {number} lasts until {until} UTC. DAGs that it matches: {covered:,}.",
        file=args.out,
    )


def _globs(option: str, typed: str) -> str:
    with suppress(ValueError):
        if len(typed) <= _LONGEST and (found := globs(typed)):
            return ",".join(found)
    sys.exit(f"{option} is {typed[:100]!r}; use globs such as 'sales_*', separated by commas.")


def _list(args: Namespace) -> None:
    rows = [{name: getattr(one, name) for name in _COLUMNS} for one in in_force()]
    output.write(args.out, args.format, _COLUMNS, rows, "No silence is in force.")


def _remove(args: Namespace) -> None:
    table = schema.silence
    ending = table.update().where(table.c.id == args.id, table.c.expires_at > now())
    with lease.writing(None) as db:
        if not db.execute(ending.values(expires_at=now())).rowcount:
            sys.exit(f"No silence {args.id} is in force; see `airflow-audit silence list`.")
    print(f"Silence {args.id} has ended. What is still failing will be announced.", file=args.out)
