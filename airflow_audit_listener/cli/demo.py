import shutil
import signal
import sqlite3
import sys
import threading
import time
from argparse import Namespace
from collections import defaultdict
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import psutil

from ..demo import history
from ..demo.sandbox import AIRFLOW, Sandbox, kill_tree, wait_until
from . import output

_DAGS = ("sales_etl", "regional_export")
_SCHEDULED = "weekly_invoices"
_ROWS = f"""
    SELECT dag_id, task_id, map_index, try_number, phase, status, error_type
    FROM audit_event WHERE task_id IS NOT NULL AND dag_id <> '{_SCHEDULED}'
    ORDER BY dag_id DESC, event_time
"""


def run(args: Namespace) -> int:
    if not find_spec("aiosmtpd"):
        sys.exit('The demo needs a mail receiver: pip install ".[demo]"')
    from ..demo.receivers import Collector, Mailbox

    started = time.monotonic()

    def progress(step: str) -> None:
        print(f"[{time.monotonic() - started:3.0f} s] {step}", flush=True)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _interrupt)
    with ExitStack() as stack:
        home = Path(stack.enter_context(TemporaryDirectory(prefix="demo")))
        stack.callback(_end_children)
        collector, mailbox = stack.enter_context(Collector()), stack.enter_context(Mailbox())
        shutil.copytree(Path(__file__).parents[1] / "demo" / "dags", home / "dags")
        airflow = stack.enter_context(Sandbox(home, home / "dags"))
        airflow.env |= collector.env | mailbox.env | {"TMPDIR": str(home)}
        airflow.env["AIRFLOW__AUDIT__WATCH_GRACE"] = "20"  # so that it looks more often
        progress("Setting up a throwaway Airflow on SQLite")
        airflow.prepare()
        progress("Starting the scheduler, which starts the courier")
        airflow.start_core()
        progress(f"Running {', '.join(_DAGS)} and {_SCHEDULED}, which do not import the plugin")
        for dag_id in _DAGS:
            airflow.run("airflow", "dags", "trigger", dag_id)

        def spans() -> list[Any]:
            return [one for one in collector.spans if one.attributes["airflow.dag_id"] in _DAGS]

        wait_until(lambda: sum(not span.parent for span in spans()) == len(_DAGS), "the traces")
        progress("Waiting for the mails")
        wait_until(lambda: len(mailbox.mails) > 1, "two mails", 200)

        with closing(sqlite3.connect(home / "airflow.db")) as db:
            db.row_factory = sqlite3.Row
            rows = [dict(row) for row in db.execute(_ROWS)]
        print("\nAudit rows\n")
        output.write(sys.stdout, "table", list(rows[0]), rows, "")
        print("\nTraces, as received over OTLP")
        _print_traces(spans())
        print(f"\nWhat {_SCHEDULED} wrote. Every run was green\n")
        print(airflow.run("airflow-audit", "report", "volumes").stdout, end="")
        print(f"\nMails received: {len(mailbox.mails)}")
        folder = Path(mkdtemp(prefix="airflow-audit-mail-"))
        for place, mail in enumerate(mailbox.mails, 1):
            (saved := folder / f"mail-{place}.html").write_text(mail.html, encoding="utf-8")
            print(f"  {mail.subject}\n    Saved as {saved}")
        print()
        if args.serve:
            progress(f"Open {airflow.url} and choose Incidents, on Airflow 3.1 and later")
            if AIRFLOW.has_plugin_pages:
                history.make(airflow, progress)
            progress(f"All is there at {airflow.url}. Ctrl-C ends the demo.")
            threading.Event().wait()
        progress("Cleaning up")
    return 0


def _interrupt(*_: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a second Ctrl-C must not cut the clean-up short
    raise KeyboardInterrupt


def _end_children() -> None:
    """A Ctrl-C that comes while one is being started leaves it with no owner."""
    for child in psutil.Process().children():
        kill_tree(child.pid)


def _print_traces(spans: list[Any]) -> None:
    children = defaultdict(list)
    for span in sorted(spans, key=lambda span: span.start):
        children[span.parent].append(span)

    def show(span: Any, depth: int) -> None:
        index = span.attributes.get("airflow.map_index", -1)
        name = span.name + (f"[{index}]" if index >= 0 else "")
        error = f"  ERROR {span.error[:40]}" if span.error else ""
        print(f"{'  ' * depth + name:44}{(span.end - span.start) / 1e9:5.1f}s{error}")
        for child in children[span.span_id]:
            show(child, depth + 1)

    for root in children[""]:
        print(f"\ntrace {root.trace_id}")
        show(root, 1)
