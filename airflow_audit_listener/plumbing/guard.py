"""Keeps our faults out of Airflow."""

import functools
import logging
import traceback
from collections.abc import Callable
from typing import ParamSpec

log = logging.getLogger(__name__)
P = ParamSpec("P")

FAULT = "airflow-audit-listener fault"


def guarded(hook: Callable[P, None]) -> Callable[P, None]:
    @functools.wraps(hook)
    def call(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            hook(*args, **kwargs)
        except Exception as error:
            # No message: it could quote a secret, and the masker may be what failed.
            frames = "".join(traceback.format_tb(error.__traceback__, limit=-4))
            log.error("%s in %s, ignored: %s\n%s", FAULT, hook.__name__, type(error), frames)

    return call
