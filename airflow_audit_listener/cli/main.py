"""Parses the command line. It imports nothing heavy, so `--help` is quick."""

import argparse
import math
import os
import re
import sys
from datetime import UTC, datetime, timedelta
from importlib import import_module

from .. import __version__
from ..model.routes import KINDS
from ..reports.catalog import FACTOR, PREVIOUS, REPORTS

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_AGE = re.compile(r"([0-9]+)\s*([smhdw])(?:ec|in|our|ay|eek)?s?")
_LONGEST_SILENCE = timedelta(days=366)
_FORMATS = ("table", "json", "csv")


def point_in_time(text: str) -> datetime:
    try:
        if ago := _AGE.fullmatch(_word(text)):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        time = datetime.fromisoformat(text.strip().upper())
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a time; use an age such as 24h or 7d, or a date such as 2027-01-31"
        ) from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _duration(text: str) -> timedelta:
    length = _AGE.fullmatch(_word(text)) if len(text) < 15 else None
    duration = timedelta(**{_UNITS[length[2]]: min(int(length[1]), 10**8)}) if length else None
    if not duration or duration > _LONGEST_SILENCE:
        raise argparse.ArgumentTypeError(f"{text!r} is not a length such as 30m or 1d, up to 366d")
    return duration


def _word(text: str) -> str:
    return text.strip().lower()


def _number(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text.strip()) or not float(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number such as 7 or 1.5")
    return float(text)


def _count(text: str) -> int:
    return math.ceil(_number(text))


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        "airflow-audit",
        description="Operate airflow-audit-listener. Run it where the scheduler runs.",
    )
    root.add_argument("--version", action="version", version=__version__)
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, *, prints_data: bool = False) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=purpose, description=purpose)
        if prints_data:
            sub.add_argument("--format", type=_word, choices=_FORMATS, default="table")
        return sub

    def since(sub: argparse.ArgumentParser, default: str | None) -> None:
        usage = "24h, 7d or a date in UTC" + (f" (default {default})" if default else "")
        sub.add_argument(
            "--since", type=point_in_time, default=default, required=not default, help=usage
        )

    sub = command("demo", "run example DAGs on a throwaway Airflow")
    sub.add_argument("--serve", action="store_true", help="keep Airflow up until Ctrl-C")

    command("status", "show the courier and each sink; exit 1 if unhealthy", prints_data=True)

    sub = command("doctor", "check the set-up and each sink for real", prints_data=True)
    sub.add_argument("--send-test-mail", metavar="ADDRESS")

    sub = command("flush", "deliver now, and wait until it is done")
    set_aside = sub.add_mutually_exclusive_group()
    set_aside.add_argument("--replay", action="store_true", help="offer again what was set aside")
    set_aside.add_argument("--dismiss", action="store_true", help="give up what was set aside")
    sub.add_argument(
        "--forget", type=str.strip, metavar="SINK", help="give up a sink that was switched off"
    )
    sub.add_argument(
        "--resend", action="store_true", help="offer Snowflake the whole journal again"
    )
    sub.add_argument("--timeout", type=_number, default=300, help="seconds (default 300)")

    sub = command(
        "verify", "compare Airflow, the journal, the seals and Snowflake", prints_data=True
    )
    since(sub, "24h")
    sub.add_argument("--seal", type=_word, metavar="DIGEST", help="one that `status` once printed")
    sub.add_argument(
        "--accept", metavar="REASON", help="seal what the journal cannot mend as it is"
    )

    since(command("backfill", "import the history that Airflow has, as rows only"), None)

    sub = command("prune", "drop old runs from the journal, once every sink has them")
    sub.add_argument("--before", type=point_in_time, help="default: retention_days ago")

    sub = command("schema", "print the Snowflake tables and views")
    sub.add_argument("--apply", action="store_true", help="create them")

    command("courier", "run the courier as a process of its own")

    sub = command("routes", "show who would hear of a DAG's incidents, and why", prints_data=True)
    sub.add_argument("dag_id", type=str.strip, metavar="DAG_ID")

    actions = command("silence", "stop notices for a while").add_subparsers(
        dest="action", required=True, metavar="ACTION"
    )
    sub = actions.add_parser("add", help="start a silence")
    sub.add_argument("--dag", required=True, metavar="GLOB")
    sub.add_argument("--task", default="*", metavar="GLOB")
    sub.add_argument("--kind", type=_word, choices=KINDS)
    sub.add_argument("--for", dest="length", type=_duration, required=True, help="such as 4h or 1d")
    sub.add_argument("--reason", required=True, metavar="TEXT")
    sub = actions.add_parser("list", help="show the silences in force")
    sub.add_argument("--format", type=_word, choices=_FORMATS, default="table")
    actions.add_parser("remove", help="end a silence now").add_argument(
        "id", type=_count, metavar="ID"
    )

    sub = command("report", "answer a question from the journal", prints_data=True)
    sub.formatter_class = argparse.RawDescriptionHelpFormatter
    sub.epilog = "\n".join(f"  {name:12} {report.question}" for name, report in REPORTS.items())
    sub.add_argument("name", type=_word, choices=REPORTS, metavar="NAME")
    sub.add_argument("--dag", action="append", help="DAG ids, separated by commas")
    sub.add_argument("--task", type=str.strip, help="a task id")
    sub.add_argument("--run", type=str.strip, help="a run id")
    sub.add_argument("--status", action="append", help="such as failed, separated by commas")
    since(sub, "24h")
    sub.add_argument("--limit", type=_count, help="most rows (default: 100 in a table, else all)")
    sub.add_argument(
        "--factor", type=_number, default=FACTOR, help="regressions: times the average"
    )
    sub.add_argument("--previous", type=_count, default=PREVIOUS, help="successes in the average")
    return root


def main() -> int:
    args = parser().parse_args()
    if args.command not in ("demo", "courier"):
        # Airflow logs to standard output, which must hold only our data.
        args.out = os.fdopen(os.dup(1), "w", encoding="utf-8", newline="")
        os.dup2(2, 1)
        os.environ["AIRFLOW__LOGGING__LOGGING_LEVEL"] = "ERROR"
    try:
        if args.command != "demo":
            import_module("..host.config", __package__).act_as_server()
        code: int = import_module(f".{args.command}", __package__).run(args)
        getattr(args, "out", sys.stdout).flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # piped into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), getattr(args, "out", sys.stdout).fileno())
        return 0
    except Exception as error:
        secrets = sys.modules.get(f"{__package__.rpartition('.')[0]}.host.secrets")
        sys.exit(f"airflow-audit {args.command}: {secrets.describe(error) if secrets else error}")
    return code
