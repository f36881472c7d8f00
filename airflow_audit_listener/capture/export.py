"""Exports the spans and metrics that task code makes itself. Imported only if it makes any.

There is no background thread, so the task may fork at any time.
"""

import functools
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.sdk.trace import Event, ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import DEFAULT_ON
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from ..host.secrets import describe, redact
from ..model.notes import MAX_TRACEBACK
from ..plumbing.guard import guarded
from ..telemetry import otlp
from ..telemetry.exporter import Exporter
from .spool import Spool
from .values import Reader

log = logging.getLogger(__name__)

_BATCH_SPANS = 256
_BATCH_BYTES = 1_000_000
_BATCH_SECONDS = 5
_KEPT_SPANS = 2048
_EXPORT_SECONDS = 0.9
_FAILURES = 2  # so a dead collector costs under 2 s in all


class Exports(SpanProcessor):
    def __init__(self, dag_id: str, task_id: str) -> None:
        self._resource = otlp.resource(dag_id, task_id)
        self._pid = os.getpid()
        self._failures = 0
        self._reader: Any = None
        self._spans: deque[ReadableSpan] = deque(maxlen=_KEPT_SPANS)
        self._sending = threading.Lock()
        self._sent_at = time.monotonic()
        self._spool = Spool()
        # The run's sampling decision comes down from the attempt's span.
        provider = TracerProvider(DEFAULT_ON, self._resource, shutdown_on_exit=False)
        provider.add_span_processor(self)
        self.tracer: Callable[..., trace.Tracer] = functools.cache(provider.get_tracer)

    def meter(self, name: str, version: str | None) -> metrics.Meter:
        return self._meter_provider.get_meter(name, version)

    @functools.cached_property
    def _meter_provider(self) -> metrics.MeterProvider:
        from opentelemetry.sdk import metrics as sdk
        from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader

        # Deltas: a short-lived process cannot keep a running total.
        kinds = (sdk.Counter, sdk.UpDownCounter, sdk.Histogram, sdk.ObservableCounter)
        self._reader = InMemoryMetricReader(dict.fromkeys(kinds, AggregationTemporality.DELTA))
        return sdk.MeterProvider([self._reader], self._resource, shutdown_on_exit=False)

    @guarded
    def on_end(self, span: ReadableSpan) -> None:
        if os.getpid() != self._pid:
            self._spool.add(Exporter("traces").encode([_redacted(span)]).SerializeToString())
            return
        self._spans.append(span)
        due = len(self._spans) >= _BATCH_SPANS or time.monotonic() - self._sent_at > _BATCH_SECONDS
        if due and not self._failures:  # after a failure, the last chance is kept for the end
            self._send_spans()

    def finish(self) -> None:
        if os.getpid() != self._pid:  # a child that has run on past the task's code
            return
        self._send_spans()
        self._send_childrens_spans()
        # Collecting calls the callbacks of the task's observable instruments.
        if self._reader and (data := Reader().call(self._reader.get_metrics_data, None)):
            (own,) = data.resource_metrics
            own = replace(own, scope_metrics=list(map(_redacted_metrics, own.scope_metrics)))
            self._send("metrics", replace(data, resource_metrics=[own]))

    def _send_spans(self) -> None:
        with self._sending:
            while self._spans:
                batch: list[ReadableSpan] = []
                size = 0
                while self._spans and len(batch) < _BATCH_SPANS and size < _BATCH_BYTES:
                    batch.append(_redacted(self._spans.popleft()))
                    size += _size(batch[-1])
                if not self._send("traces", batch):
                    self._spans.extend(batch)
                    break
            self._sent_at = time.monotonic()

    def _send_childrens_spans(self) -> None:
        joined = bytearray()  # protobuf reads messages that are joined as one
        for encoded in self._spool.close():
            joined += encoded
            if len(joined) >= _BATCH_BYTES:
                self._send("traces", bytes(joined))
                joined.clear()
        if joined:
            self._send("traces", bytes(joined))

    def _send(self, signal: str, batch: object) -> bool:
        if self._failures >= _FAILURES:
            return False
        try:
            exporter = Exporter(signal)
            is_encoded = isinstance(batch, bytes)
            request = (
                exporter.encode([]).FromString(batch) if is_encoded else exporter.encode(batch)
            )
            exporter.send(request, _EXPORT_SECONDS)
        except Exception as error:
            self._failures += 1
            log.warning("The task's own %s were not exported: %s", signal, describe(error))
            return False
        return True


def _redacted(span: ReadableSpan) -> ReadableSpan:
    description = span.status.description
    return ReadableSpan(
        name=redact(span.name),
        context=span.context,
        parent=span.parent,
        resource=span.resource,
        attributes=_attributes(span.attributes),
        events=[Event(redact(e.name), _attributes(e.attributes), e.timestamp) for e in span.events],
        links=[trace.Link(link.context, _attributes(link.attributes)) for link in span.links],
        kind=span.kind,
        status=trace.Status(span.status.status_code, description and redact(description)),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope and _scope(span.instrumentation_scope),
    )


def _redacted_metrics(group: Any) -> Any:
    def point(one: Any) -> Any:
        exemplars = {"exemplars": ()} if hasattr(one, "exemplars") else {}  # they have attributes
        return replace(one, attributes=_attributes(one.attributes), **exemplars)

    def metric(one: Any) -> Any:
        texts = {name: redact(getattr(one, name) or "") for name in ("name", "description", "unit")}
        points = list(map(point, one.data.data_points))
        return replace(one, data=replace(one.data, data_points=points), **texts)

    metrics = list(map(metric, group.metrics))
    return replace(group, scope=_scope(group.scope), metrics=metrics, schema_url="")


def _scope(scope: InstrumentationScope) -> InstrumentationScope:
    return InstrumentationScope(redact(scope.name), scope.version and redact(scope.version))


def _attributes(values: Mapping[str, Any] | None) -> dict[str, Any]:
    reader = Reader(MAX_TRACEBACK)
    pairs = (reader.data({key: value}) for key, value in (values or {}).items())
    return {key: value for pair in pairs for key, value in pair.items()}


def _size(span: ReadableSpan) -> int:
    parts = [span.attributes, *(event.attributes for event in span.events)]
    return sum(len(str(dict(part or {}))) for part in parts)
