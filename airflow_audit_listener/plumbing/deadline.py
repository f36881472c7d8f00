"""A wall-clock limit that holds whatever the library does."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")


def within(seconds: float, call: Callable[[], T]) -> T:
    """Raise TimeoutError after `seconds`. The call is abandoned, and its socket timeout ends it."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(call())
        except BaseException as error:
            result.set_exception(error)

    # Not an executor: its threads are joined at exit.
    threading.Thread(target=run, name="audit-deadline", daemon=True).start()
    if not wait([result], seconds).done:
        raise TimeoutError(f"no answer within {seconds:g} s")
    return result.result()
