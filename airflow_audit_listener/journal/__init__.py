"""Our tables in the metadata database: the outbox, and the embedded audit table."""

from .events import (
    after,
    append,
    append_new,
    head,
    of_run,
    open_runs,
    read,
    read_all,
    run_key,
    run_state,
    to_compare,
)

__all__ = [
    "after",
    "append",
    "append_new",
    "head",
    "of_run",
    "open_runs",
    "read",
    "read_all",
    "run_key",
    "run_state",
    "to_compare",
]
