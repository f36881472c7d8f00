"""Spans and log records, built from END events with the ids that the rows show."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event as SpanEvent
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from ... import __version__
from ...model.events import END, MAX_LINKS, Event
from ...model.settings import Settings
from ...plumbing.batching import batches
from ...telemetry import otlp
from ...telemetry.exporter import BadRequest, Exporter, NoPipeline
from ..base import Receipt, Refused, Sink, Unwanted, sift

SCOPE = InstrumentationScope(otlp.SCOPE, __version__)
_MAX_BYTES = 1_000_000  # receivers commonly stop at 4 MiB
_MAX_ATTRIBUTES = 31
_ATTRIBUTES = (
    "deployment dag_id task_id run_id try_number map_index logical_date run_type attempt_id "
    "status will_retry operator pool queue hostname queued_sec actor"
)


def nanoseconds(time: datetime) -> int:
    return round(time.timestamp() * 1e6) * 1000


class SignalSink(Sink):
    signal: str

    def __init__(self) -> None:
        self._exporter = Exporter(self.signal)

    def _export(self, batch: Any) -> None:
        try:
            self._exporter.export(batch)
        except BadRequest as error:
            raise Refused(str(error)) from None
        except NoPipeline as error:
            if self.signal == "traces" or otlp.own_setting(self.signal, "ENDPOINT"):
                raise
            raise Unwanted(f"the collector takes no {self.signal} ({error})") from None

    def _send(self, events: Iterable[Event], build: Callable[[Event], Any]) -> Receipt:
        def send(some: Sequence[Event]) -> None:
            for batch in batches(some, _MAX_BYTES, _size):
                self._export(list(map(build, batch)))

        return sift(list(events), send)

    def check(self) -> str:
        self._export([])
        return self._exporter.description


class SpanSink(SignalSink):
    signal = "traces"

    def __init__(self, settings: Settings) -> None:
        settings.require("trace_parent")
        otlp.sampled_share()
        self._is_flat = settings.trace_parent == "run"
        super().__init__()

    def deliver(self, events: Sequence[Event]) -> Receipt:
        placed = (e for e in _ends(events) if e.context.get("parent") or e.context.get("root"))
        return self._send(filter(_is_sampled, placed), partial(_span, is_flat=self._is_flat))


class LogSink(SignalSink):
    signal = "logs"

    def deliver(self, events: Sequence[Event]) -> Receipt:
        return self._send((event for event in _ends(events) if event.error_type), _log_record)


def _ends(events: Sequence[Event]) -> Iterator[Event]:
    return (event for event in events if event.phase == END and not event.historic)


def _size(event: Event) -> int:
    return 2000 + len(f"{event.context}{event.error_message}{event.error_message}".encode())


def _is_sampled(event: Event) -> bool:
    decided = event.context.get("sampled")
    return otlp.is_sampled(event.trace_id or "0") if decided is None else bool(decided)


def _context(trace_id: str | None, span_id: str | None, sampled: bool = True) -> trace.SpanContext:
    flags = trace.TraceFlags(int(sampled))
    return trace.SpanContext(int(trace_id or "0", 16), int(span_id or "0", 16), False, flags)


def _resource(event: Event) -> Resource:
    return otlp.resource(event.dag_id, event.task_id or event.dag_id)


def _name(event: Event) -> str:
    return event.dag_id if event.is_run else f"{event.dag_id}.{event.task_id}"


def _attributes(event: Event) -> dict[str, Any]:
    values = {f"airflow.{name}": getattr(event, name) for name in _ATTRIBUTES.split()}
    values["airflow.logical_date"] = event.logical_date and event.logical_date.isoformat()
    values["error.type"] = event.error_type
    return {name: value for name, value in values.items() if value is not None}


def _exception(event: Event) -> dict[str, str]:
    values = {
        "exception.type": event.error_type,
        "exception.message": event.error_message,
        "exception.stacktrace": event.context.get("traceback"),
    }
    return {name: value for name, value in values.items() if value}


def _span(event: Event, *, is_flat: bool) -> ReadableSpan:
    end = nanoseconds(event.event_time)
    start = min(end, nanoseconds(event.started_at or event.event_time))
    attributes = _attributes(event)
    events = []
    if event.queued_sec is not None:
        events.append(SpanEvent("queued", {}, start - round(event.queued_sec * 1e9)))
    for part in event.context.get("span", ()):
        own_attributes, own_events = _set_by_task(part)
        for name, value in own_attributes.items():
            if len(attributes) < _MAX_ATTRIBUTES:
                attributes.setdefault(name, value)
        events += own_events
    status = trace.Status(
        trace.StatusCode.OK if event.status == "SUCCESS" else trace.StatusCode.UNSET
    )
    if event.error_type:
        status = trace.Status(trace.StatusCode.ERROR, f"{event.error_type}: {event.error_message}")
        events.append(SpanEvent("exception", _exception(event), end))
    parent, links = event.context.get("parent"), event.context.get("links", [])
    if is_flat and (root := event.context.get("root_span", parent)) != parent:
        parent, links = root, [[event.trace_id, parent], *links][:MAX_LINKS]
    return ReadableSpan(
        name=_name(event),
        context=_context(event.trace_id, event.span_id),
        parent=_context(event.trace_id, parent) if parent else None,
        resource=_resource(event),
        attributes=attributes,
        events=events,
        links=[trace.Link(_context(*link)) for link in links],
        kind=trace.SpanKind.INTERNAL if event.is_run else trace.SpanKind.CONSUMER,
        status=status,
        start_time=start,
        end_time=end,
        instrumentation_scope=SCOPE,
    )


def _set_by_task(part: dict[str, Any]) -> tuple[dict[str, Any], list[SpanEvent]]:
    """This came in a hand-over, which task code could have written by itself."""

    def plain(values: Any) -> dict[str, Any]:
        return {name: value for name, value in values.items() if value is not None}

    try:
        events = [
            SpanEvent(str(name), plain(values), int(at) % 2**63)
            for name, at, values in part["events"]
        ]
        return plain(part["attributes"]), events
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}, []


def _log_record(event: Event) -> Any:
    public = "logs" if find_spec("opentelemetry.sdk.logs") else "_logs"  # public from 1.46
    api, sdk = (
        import_module(f"opentelemetry.{public}"),
        import_module(f"opentelemetry.sdk.{public}"),
    )
    span = _context(event.trace_id, event.span_id, _is_sampled(event))
    ids = {"trace_id": event.trace_id, "span_id": event.span_id or ""}
    values = {
        "timestamp": nanoseconds(event.event_time),
        "severity_text": "ERROR",
        "severity_number": api.SeverityNumber.ERROR,
        "body": f"{_name(event)}.failed",
        "attributes": _attributes(event) | _exception(event) | ids,
    }
    if hasattr(sdk, "LogData"):  # up to 1.38
        place = {
            "trace_id": span.trace_id,
            "span_id": span.span_id,
            "trace_flags": span.trace_flags,
        }
        return sdk.LogData(sdk.LogRecord(**values, **place, resource=_resource(event)), SCOPE)
    record = api.LogRecord(**values)
    record.trace_id, record.span_id, record.trace_flags = (
        span.trace_id,
        span.span_id,
        span.trace_flags,
    )
    return sdk.ReadableLogRecord(record, _resource(event), SCOPE)
