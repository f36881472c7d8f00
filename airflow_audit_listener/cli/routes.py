import sys
from argparse import Namespace
from collections import defaultdict

from ..host.config import settings
from ..host.database import engine
from ..host.tables import dags
from ..incidents.audience import Subject, reasons
from ..journal import migrate, silences
from ..model.routes import FAILED, KINDS
from . import output
from .report import resolve

_COLUMNS = ("recipient", "kinds", "tasks", "why", "silences")


def run(args: Namespace) -> int:
    migrate.require_current()
    with engine().connect() as db:
        dag_id = resolve("DAG", args.dag_id, dags.living(db), "Airflow")
        in_force = silences.in_force(db)
    dag = dags.read(dag_id, None)
    emails = {task: dag.recipients.get(task, ()) for task in dag.owners}
    heard = defaultdict(set)
    for kind in (FAILED, *settings().watch) if settings().audits(dag_id) else ():
        subject = Subject(dag_id, kind, dag.tags, dag.owners, emails)
        for recipient, task, why in reasons(subject, settings()):
            heard[recipient, why].add((kind, task))
    rows = []
    for (recipient, why), pairs in sorted(heard.items()):
        kinds, tasks = (sorted(set(column)) for column in zip(*pairs, strict=True))
        quiet = [
            str(one.id)
            for one in in_force
            if any(one.covers(dag_id, kind, None, task) for kind, task in pairs)
        ]
        named = "all" if len(tasks) == len(emails) else ", ".join(tasks)
        of_kinds = "all" if len(kinds) == len(KINDS) else ", ".join(kinds)
        cells = (recipient, of_kinds, named, why, ", ".join(quiet))
        rows.append(dict(zip(_COLUMNS, cells, strict=True)))
    nobody = "Nobody would hear." if settings().audits(dag_id) else "It is in exclude_dags."
    output.write(args.out, args.format, _COLUMNS, rows, nobody)
    problems = [settings().problems.get(option) for option in ("routes", "email_to")]
    for problem in filter(None, problems):
        print(problem, file=sys.stderr)
    return int(any(problems))
