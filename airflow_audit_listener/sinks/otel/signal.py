"""What the three signals share: the export, and how an event is described."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, TraceFlags

from ... import __version__
from ...journal.lease import Term
from ...model.events import END, Event
from ...model.settings import Settings
from ...plumbing.batching import batches
from ...telemetry import otlp
from ...telemetry.exporter import BadRequest, Exporter, NoPipeline
from ..base import Receipt, Refused, Sink, Unwanted, sift

SCOPE = InstrumentationScope(otlp.SCOPE, __version__)
_MAX_BYTES = 1_000_000  # receivers commonly stop at 4 MiB
_ATTRIBUTES = (
    "deployment dag_id task_id run_id try_number map_index logical_date run_type attempt_id "
    "status will_retry operator pool queue hostname queued_sec actor"
)


def nanoseconds(time: datetime) -> int:
    return round(time.timestamp() * 1e6) * 1000


class SignalSink(Sink):
    remedy = "Check OTEL_EXPORTER_OTLP_ENDPOINT (http:// means no TLS), _PROTOCOL and _HEADERS."
    is_optional = True  # a collector need not take it, unless it has an endpoint of its own

    def __init__(self, settings: Settings, term: Term | None = None) -> None:
        super().__init__(settings, term)
        self._exporter = Exporter(self.name)
        self.pace = otlp.batch_delay()

    @classmethod
    def is_configured(cls, settings: Settings) -> bool:
        return otlp.is_on(cls.name)

    def _export(self, batch: Any) -> None:
        try:
            self._exporter.export(batch)
        except BadRequest as error:
            raise Refused(str(error)) from None
        except NoPipeline as error:
            if not self.is_optional or otlp.own_setting(self.name, "ENDPOINT"):
                raise
            raise Unwanted(f"the collector takes no {self.name} ({error})") from None

    def _send(self, events: Iterable[Event], build: Callable[[Event], Any]) -> Receipt:
        def send(some: Sequence[Event]) -> None:
            for batch in batches(some, _MAX_BYTES, _size):
                self._export(list(map(build, batch)))

        return sift(list(events), send)

    def check(self) -> str:
        self._export([])
        return self._exporter.description


def ends(events: Sequence[Event]) -> Iterator[Event]:
    return (event for event in events if event.phase == END and not event.historic)


def _size(event: Event) -> int:
    return 2000 + len(f"{event.context}{event.error_message}{event.error_message}".encode())


def is_sampled(event: Event) -> bool:
    decided = event.context.get("sampled")
    return otlp.is_sampled(event.trace_id or "0") if decided is None else bool(decided)


def context_of(trace_id: str | None, span_id: str | None, sampled: bool = True) -> SpanContext:
    flags = TraceFlags(int(sampled))
    return SpanContext(int(trace_id or "0", 16), int(span_id or "0", 16), False, flags)


def resource_of(event: Event) -> Resource:
    return otlp.resource(event.dag_id, event.task_id or event.dag_id)


def name_of(event: Event) -> str:
    return event.dag_id if event.is_run else f"{event.dag_id}.{event.task_id}"


def attributes_of(event: Event) -> dict[str, Any]:
    values = {f"airflow.{name}": getattr(event, name) for name in _ATTRIBUTES.split()}
    values["airflow.logical_date"] = event.logical_date and event.logical_date.isoformat()
    values["error.type"] = event.error_type
    return {name: value for name, value in values.items() if value is not None}


def exception_of(event: Event) -> dict[str, str]:
    values = {
        "exception.type": event.error_type,
        "exception.message": event.error_message,
        "exception.stacktrace": event.context.get("traceback"),
    }
    return {name: value for name, value in values.items() if value}
