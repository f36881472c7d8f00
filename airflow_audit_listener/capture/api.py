"""What task code may call. All of it is optional, and harmless outside a task."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from opentelemetry import metrics, trace

from ..telemetry.otlp import SCOPE

if TYPE_CHECKING:
    from .task import Recording

P = ParamSpec("P")
R = TypeVar("R")


def _recording() -> "Recording | None":
    # Looked up, not imported: where the listener is not loaded, there is none.
    return getattr(sys.modules.get(f"{__package__}.task"), "current", None)


def record(**facts: object) -> None:
    """Add facts to `details.facts` of this attempt's END row. A later value replaces an earlier."""
    if recording := _recording():
        recording.facts.update(facts)


def get_tracer(name: str = SCOPE) -> trace.Tracer:
    return trace.get_tracer(name)


def get_meter(name: str = SCOPE) -> metrics.Meter:
    return metrics.get_meter(name)


@contextmanager
def instrument_task_context(context: object = None) -> Iterator[trace.Span]:
    """Yield the attempt's span. It is open already, so `context` is not needed."""
    recording = _recording()
    yield recording.span if recording else trace.INVALID_SPAN


def instrument_task(function: Callable[P, R]) -> Callable[P, R]:
    """Return the function as it is: the attempt's span is current in every task."""
    return function
