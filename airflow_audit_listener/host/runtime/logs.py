"""What attempts' logs say. A child process reads them: a log backend may hang, or load it all."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

LINES = 40
_SECONDS_AT_WORST = 180  # the child has limits of its own, which a busy machine does not trip


class Place(NamedTuple):
    dag_id: str
    run_id: str
    task_id: str | None
    map_index: int | None
    try_number: int | None
    airflow_id: str | None


class Tail(NamedTuple):
    lines: Sequence[str] = ()
    missing: str | None = None  # why there are no lines
    error: Mapping[str, Any] = {}  # how the attempt failed, as fields of a note


TOO_SLOW = Tail(missing="reading it took too long")
UNREADABLE = Tail(missing="Airflow's log reader failed")


def read_tails(places: Sequence[Place]) -> dict[Place, Tail]:
    """Never raises: mail and rows go out without a log."""
    if not places:
        return {}
    output, otherwise = b"", UNREADABLE
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", f"{__package__}.log_reader"],
            input=json.dumps(places).encode(),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=_SECONDS_AT_WORST,
        )
        output, otherwise = child.stdout, UNREADABLE if child.returncode else TOO_SLOW
    except subprocess.TimeoutExpired as late:
        output, otherwise = late.output or b"", TOO_SLOW
    except OSError:
        pass
    tails = dict.fromkeys(places, otherwise)
    for line in output.split(b"\n")[:-1]:
        if line.startswith(b'["tail"'):  # Airflow logs to the same stream
            _, place, *tail = json.loads(line)
            tails[Place(*place)] = Tail(*tail)
    return tails
