"""Keeps our faults out of Airflow."""

import functools
import logging
import traceback
from collections.abc import Callable
from typing import ParamSpec, TypeVar

log = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")

FAULT = "airflow-audit-listener fault"


def guarded(hook: Callable[P, T]) -> Callable[P, T | None]:
    @functools.wraps(hook)
    def call(*args: P.args, **kwargs: P.kwargs) -> T | None:
        try:
            return hook(*args, **kwargs)
        except Exception as error:
            # No message: it could quote a secret, and the masker may be what failed.
            frames = "".join(traceback.format_tb(error.__traceback__, limit=-4))
            log.error("%s in %s, ignored: %s\n%s", FAULT, hook.__name__, type(error), frames)
            return None

    return call
