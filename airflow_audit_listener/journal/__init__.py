"""Our tables in the metadata database: the outbox, and the embedded audit table."""

from .events import append, head, of_run, open_runs, read, run_key, run_state

__all__ = ["append", "head", "of_run", "open_runs", "read", "run_key", "run_state"]
