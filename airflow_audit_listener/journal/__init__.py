"""Our tables in the metadata database: the outbox, and the embedded audit table."""

from .events import append, append_new, head, of_run, open_runs, read, read_all, run_key, run_state

__all__ = [
    "append",
    "append_new",
    "head",
    "of_run",
    "open_runs",
    "read",
    "read_all",
    "run_key",
    "run_state",
]
