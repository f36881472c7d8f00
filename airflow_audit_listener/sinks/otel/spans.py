"""Spans, with the ids that the rows show."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import Event as SpanEvent
from opentelemetry.sdk.trace import ReadableSpan

from ...journal.lease import Term
from ...model.events import MAX_LINKS, Event
from ...model.settings import Settings
from ...model.stored import SpanPart
from ...telemetry import otlp
from ..base import Receipt
from . import signal

_MAX_ATTRIBUTES = 31


class SpanSink(signal.SignalSink):
    name = "traces"
    is_optional = False

    def __init__(self, settings: Settings, term: Term | None = None) -> None:
        settings.require("trace_parent")
        otlp.sampled_share()
        super().__init__(settings, term)

    def deliver(self, events: Sequence[Event]) -> Receipt:
        ends = signal.ends(events)
        placed = (e for e in ends if e.context.get("parent") or e.context.get("root"))
        is_flat = self.settings.trace_parent == "run"
        return self._send(filter(signal.is_sampled, placed), partial(_span, is_flat=is_flat))


def _span(event: Event, *, is_flat: bool) -> ReadableSpan:
    end = signal.nanoseconds(event.event_time)
    start = min(end, signal.nanoseconds(event.started_at or event.event_time))
    attributes = signal.attributes_of(event)
    events = []
    if event.queued_sec is not None:
        events.append(SpanEvent("queued", {}, start - round(event.queued_sec * 1e9)))
    for part in event.context.get("span", ()):
        own_attributes, own_events = _set_by_task(part)
        for name, value in own_attributes.items():
            if len(attributes) < _MAX_ATTRIBUTES:
                attributes.setdefault(name, value)
        events += own_events
    status = trace.Status(trace.StatusCode["OK" if event.status == "SUCCESS" else "UNSET"])
    if event.error_type:
        status = trace.Status(trace.StatusCode.ERROR, f"{event.error_type}: {event.error_message}")
        events.append(SpanEvent("exception", signal.exception_of(event), end))
    parent, links = event.context.get("parent"), event.context.get("links", [])
    if is_flat and (root := event.context.get("root_span", parent)) != parent:
        parent, links = root, [(event.trace_id, parent), *links][:MAX_LINKS]
    return ReadableSpan(
        name=signal.name_of(event),
        context=signal.context_of(event.trace_id, event.span_id),
        parent=signal.context_of(event.trace_id, parent) if parent else None,
        resource=signal.resource_of(event),
        attributes=attributes,
        events=events,
        links=[trace.Link(signal.context_of(*link)) for link in links],
        kind=trace.SpanKind.INTERNAL if event.is_run else trace.SpanKind.CONSUMER,
        status=status,
        start_time=start,
        end_time=end,
        instrumentation_scope=signal.SCOPE,
    )


def _set_by_task(part: SpanPart) -> tuple[dict[str, Any], list[SpanEvent]]:
    """This came in a hand-over, which task code could have written by itself."""

    def plain(values: Any) -> dict[str, Any]:
        return {name: value for name, value in values.items() if value is not None}

    try:
        events = [SpanEvent(str(n), plain(of), int(at) % 2**63) for n, at, of in part["events"]]
        return plain(part["attributes"]), events
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}, []
