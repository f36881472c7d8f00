"""Rows as a table, JSON or CSV."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from ..plumbing.text import one_line

WIDTH = 100
_HEADINGS = {"map_index": "map", "try_number": "try"}
Row = Mapping[str, Any]


def write(
    out: TextIO, form: str, columns: Sequence[str], rows: Iterable[Row], if_none: str
) -> None:
    if form == "json":
        out.write("[")
        for number, row in enumerate(rows):
            out.write(("," if number else "") + "\n" + as_json(row))
        out.write("\n]\n")
    elif form == "csv":
        writer = csv.writer(out)
        writer.writerow(columns)
        writer.writerows([_csv_cell(row[name]) for name in columns] for row in rows)
    elif rows := list(rows):
        Console(file=out, width=WIDTH).print(_table(columns, rows))
    else:
        print(if_none, file=out)


def progress() -> Progress:
    """It shows only on a terminal."""
    console = Console(stderr=True)
    return Progress(
        console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False
    )


def as_json(value: object) -> str:
    return json.dumps(value, default=datetime.isoformat)


def _csv_cell(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, dict):
        return as_json(value)
    # A spreadsheet would run it as a formula.
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def _table(columns: Sequence[str], rows: list[Row]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    shown = [c for c in columns if c != "map_index" or any(r[c] not in (None, -1) for r in rows)]
    for name in shown:
        numeric = any(type(row[name]) in (int, float) for row in rows)
        heading = _HEADINGS.get(name, name.removesuffix("_id").replace("_", " "))
        table.add_column(heading, justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        values = (None if (name, row[name]) == ("map_index", -1) else row[name] for name in shown)
        table.add_row(*(Text(cell(value)) for value in values))
    return table


def cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.2f}" if abs(value) < 100 else f"{value:.0f}"
    return "" if value is None else one_line(str(value), 1000)
