"""What a task's child process printed, picked out of the task's log."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tenacity import Retrying, retry_if_not_result, stop_after_delay, wait_exponential

from ...causes import children
from ...causes.raised import Frame, Raised, root_of
from ..config import AIRFLOW, option
from ..secrets import redact

TAIL_BYTES = 256_000
FAILED = "Task failed with exception"
_LINE_CHARS = 2000
_FLUSH_SECONDS = 2
_PLAIN_RECORD = re.compile(r"\[\d{4}-[^\]]+\] \{(\S+):\d+\} [A-Z]+ - ")
_RELAYS = re.compile(r"subprocess|process_utils|virtualenv|docker|ssh|\bstd(out|err)|logging_mixin")
_POD_LINE = re.compile(r"\[[\w-]+\] (?:logs: )?")
_STARTS = ("Running command: ", "Executing cmd: ", "Starting docker container")
_RELAYS_OWN = re.compile(r"(Command o|O)utput:$|Command exited with return code|::(end)?group::")


class Record(NamedTuple):
    source: str  # the logger and the file, as far as the log names them
    text: str


def chain_of(errors: Sequence[dict[str, Any]], is_named: bool = False) -> Iterator[Raised]:
    """Of an entry in a structured log."""
    for error in errors:
        frames = [Frame(*map(frame.get, Frame._fields)) for frame in error.get("frames", ())]
        said = (str(error.get("exc_type")), str(error.get("exc_value")))
        yield Raised(*said, frames, is_named or bool(error.get("is_cause")))
        if members := error.get("exceptions"):
            yield from chain_of(members[0], is_named=True)
            return
        is_named = False


def record_of(entry: Mapping[str, Any]) -> Record:
    """A child that imports Airflow logs its last exception as data, and does not print it."""
    logger, errors = entry.get("logger"), entry.get("error_detail")
    if logger != "unhandled_exception" or not errors:
        return Record(f"{logger} {entry.get('filename')}", str(entry["event"]))
    root = root_of(list(chain_of(errors)))
    frames = (f'  File "{one.filename}", line {one.lineno}, in {one.name}\n' for one in root.frames)
    return Record("stderr", f"{''.join(frames)}{root.type_name}: {root.message}")


def plain_records(text: str) -> Iterator[Record]:
    source = ""
    for line in text.splitlines():
        if head := _PLAIN_RECORD.match(line):
            source, line = head[1], line[head.end() :]
        yield Record(source, line)


def cause_in(records: Iterable[Record], wrapper: str) -> list[Raised]:
    """Operators log each line of their child, and before that its command."""
    command, lines = "", list[str]()
    for source, text in records:
        if "pod" in source and (prefix := _POD_LINE.match(text)):
            lines.append(text[prefix.end() :])
        elif _RELAYS.search(source) and text.startswith(_STARTS):
            command, lines = text, []
        elif _RELAYS.search(source) and not _RELAYS_OWN.match(text):
            lines.append(text)
    return cause_in_text("\n".join(lines), command, wrapper)


def cause_in_text(printed: str, command: str, wrapper: str) -> list[Raised]:
    # As a whole, since Airflow has masked line by line, and before any of it is cut.
    safe = redact(printed[-2 * TAIL_BYTES :], 8 * TAIL_BYTES)
    if len(printed) > 2 * TAIL_BYTES:
        safe = safe.partition("\n")[2]
    lines = [line[:_LINE_CHARS] for line in safe.splitlines()]
    return children.cause_in(lines, redact(command, TAIL_BYTES), wrapper)


def own_records() -> list[Record] | None:
    """The end of this failed task's log. None if it is out of reach, as under `run_as_user`."""
    if not (path := _open_log()):
        return None
    flushed = Retrying(  # the supervisor writes it, a moment after us
        retry=retry_if_not_result(bool),
        wait=wait_exponential(0.002, max=0.1),
        stop=stop_after_delay(_FLUSH_SECONDS),
        retry_error_callback=lambda _: None,
    )
    text = flushed(lambda: tail if FAILED in (tail := _tail(path)) else None)
    read = _json_records if AIRFLOW.has_structured_logs else plain_records
    return list(read(text)) if text else None


def _open_log() -> Path | None:
    """A task is not told its log's name, but can see which file is held open for it."""
    import psutil

    folder = Path(option("logging", "base_log_folder")).expanduser().resolve()
    with suppress(psutil.Error, OSError):
        held = psutil.Process(os.getppid() if AIRFLOW.has_task_sdk else None).open_files()
        logs = {Path(file.path) for file in held if Path(file.path).is_relative_to(folder)}
        return max(logs, key=os.path.getmtime, default=None)
    return None


def _tail(path: Path) -> str:
    with path.open("rb") as log:
        start = log.seek(max(0, path.stat().st_size - TAIL_BYTES))
        text = log.read(2 * TAIL_BYTES).decode(errors="replace")
    return text.partition("\n")[2] if start else text


def _json_records(text: str) -> Iterator[Record]:
    for line in text.split("\n"):
        with suppress(ValueError, KeyError, AttributeError):
            yield record_of(json.loads(line))
