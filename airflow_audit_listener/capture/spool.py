"""Carries the spans of a task's forked children to the task's own process, which sends them.

A child must not send: gRPC can hang in one for ever, and holds the GIL meanwhile.
"""

import os
import tempfile
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..plumbing.guard import guarded


class Spool:
    def __init__(self) -> None:
        self._path: Path | None = None
        self._is_closed = False
        os.register_at_fork(before=self._create)

    @guarded
    def _create(self) -> None:
        if not (self._path or self._is_closed):
            descriptor, name = tempfile.mkstemp(prefix="airflow-audit-spans-")
            os.close(descriptor)
            self._path = Path(name)

    def add(self, encoded: bytes) -> None:
        """In one write, so that children do not interleave."""
        if self._path:
            with suppress(FileNotFoundError):  # the task has ended
                descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND)
                with open(descriptor, "wb", buffering=0) as file:
                    file.write(b64encode(encoded) + b"\n")

    def close(self) -> Iterator[bytes]:
        """Yields all that was added. A child that was killed can have left a part."""
        self._is_closed = True
        if self._path:
            with suppress(FileNotFoundError), self._path.open("rb") as file:
                self._path.unlink()
                yield from (b64decode(line) for line in file if line.endswith(b"\n"))
