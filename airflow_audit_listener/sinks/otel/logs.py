"""A log record for each failure, tied to its span."""

from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ...model.events import Event
from ..base import Receipt
from . import signal

_MODULE = "logs" if find_spec("opentelemetry.sdk.logs") else "_logs"  # public from 1.46


class LogSink(signal.SignalSink):
    name = "logs"

    def deliver(self, events: Sequence[Event]) -> Receipt:
        return self._send((event for event in signal.ends(events) if event.error_type), _record)


def _record(event: Event) -> Any:
    api, sdk = (import_module(f"opentelemetry.{part}{_MODULE}") for part in ("", "sdk."))
    span = signal.context_of(event.trace_id, event.span_id, signal.is_sampled(event))
    place = {name: getattr(span, name) for name in ("trace_id", "span_id", "trace_flags")}
    ids = {"trace_id": event.trace_id, "span_id": event.span_id or ""}
    values = {
        "timestamp": signal.nanoseconds(event.event_time),
        "severity_text": "ERROR",
        "severity_number": api.SeverityNumber.ERROR,
        "body": f"{signal.name_of(event)}.failed",
        "attributes": signal.attributes_of(event) | signal.exception_of(event) | ids,
    }
    resource = signal.resource_of(event)
    if hasattr(sdk, "LogData"):  # up to 1.38
        return sdk.LogData(sdk.LogRecord(**values, **place, resource=resource), signal.SCOPE)
    record = api.LogRecord(**values)
    record.trace_id, record.span_id, record.trace_flags = place.values()
    return sdk.ReadableLogRecord(record, resource, signal.SCOPE)
