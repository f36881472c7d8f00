"""An exception as redacted, bounded text."""

import traceback
from typing import Any

from ..host.runtime.tracebacks import CHAIN, FRAMES, Frame, Raised, error_fields
from ..model.notes import MAX_MESSAGE
from .values import Reader


def describe_error(error: BaseException | str | None) -> dict[str, Any]:
    reader = Reader()
    if not isinstance(error, BaseException):
        return {"error_message": reader.text(error, MAX_MESSAGE)} if error else {}
    chain = [error]
    while len(chain) < CHAIN and (cause := _cause(chain[-1])) is not None:
        chain.append(cause)
    return error_fields(
        [Raised(type(one).__name__, reader.text(one, MAX_MESSAGE), _frames(one)) for one in chain]
    )


def _cause(error: BaseException) -> BaseException | None:
    return error.__cause__ if error.__suppress_context__ else error.__context__


def _frames(error: BaseException) -> list[Frame]:
    return [Frame(*frame) for frame in traceback.extract_tb(error.__traceback__, limit=-FRAMES)]
