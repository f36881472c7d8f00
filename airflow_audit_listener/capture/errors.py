"""An exception as its real cause, in redacted and bounded text."""

import traceback
from functools import partial
from typing import Any

from ..causes.children import hides_a_child
from ..causes.raised import Frame, Raised, wrapped
from ..host.runtime import child_output, operators
from ..host.runtime.tracebacks import error_fields
from ..model.notes import MAX_MESSAGE
from .values import Reader

_DEPTH = 20
_FRAMES = 200
_TIMEOUTS = ("AirflowSensorTimeout", "AirflowTaskTimeout", "TaskDeferralTimeout")


def describe_error(error: BaseException | str | None, task: Any = None) -> dict[str, Any]:
    """With the task that it has ended, it also looks at what that ran or waited for."""
    reader = Reader()
    if not isinstance(error, BaseException):
        return {"error_message": reader.text(error, MAX_MESSAGE)} if error else {}
    errors = [(error, False)]
    while len(errors) < _DEPTH and (inner := _inner(errors[-1][0])):
        errors.append(inner)
    chain = [
        Raised(type(one).__name__, _message(one, reader), _frames(one), is_named)
        for one, is_named in errors
    ]
    depth = len(wrapped(chain)) - 1
    root = chain[depth]
    if task and chain[0].type_name in _TIMEOUTS and operators.is_sensor(task):
        return error_fields(chain) | _in_vain(chain[0], task, reader)
    if task and hides_a_child(root.message):
        printed = partial(_printed, errors[depth][0], root.message)
        return error_fields(chain, Reader(seconds_each=3).call(printed, list[Raised]()))
    return error_fields(chain)


def _inner(error: BaseException) -> tuple[BaseException, bool] | None:
    if isinstance(error, BaseExceptionGroup):
        return error.exceptions[0], True
    inner = error.__cause__ if error.__suppress_context__ else error.__context__
    return None if inner is None else (inner, error.__suppress_context__)


def _message(error: BaseException, reader: Reader) -> str:
    text = reader.text(error, MAX_MESSAGE)
    url = vars(error).get("url") or vars(error).get("filename")  # urllib keeps it out of the text
    is_hidden = isinstance(url, str) and url.startswith("http") and "://" not in text
    return f"{text} for {reader.text(url).partition('?')[0]}" if is_hidden else text


def _frames(error: BaseException) -> list[Frame]:
    return [Frame(*frame) for frame in traceback.extract_tb(error.__traceback__, limit=-_FRAMES)]


def _printed(error: BaseException, wrapper: str) -> list[Raised]:
    if captured := vars(error).get("stderr") or vars(error).get("output"):
        text = captured.decode(errors="replace") if isinstance(captured, bytes) else str(captured)
        return child_output.cause_in_text(text, wrapper, wrapper)
    records = child_output.own_records()
    return [] if records is None else child_output.cause_in(records, wrapper)


def _in_vain(timeout: Raised, sensor: Any, reader: Reader) -> dict[str, Any]:
    """Every sensor times out in the same words. One that names no target stands for itself."""
    target = ", ".join(reader.text(value, 200) for value in operators.awaited(sensor))
    return {
        "error_type": timeout.type_name,
        "error_message": f"Waited in vain{f' for {target}' * bool(target)}. {timeout.message}",
        "error_site": type(sensor).__name__ if target else f"{sensor.dag_id}.{sensor.task_id}",
    }
