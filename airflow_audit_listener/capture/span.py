"""The attempt's span as task code sees it. The courier sends it; this collects what is set."""

import time
from collections.abc import Mapping
from typing import Any

from opentelemetry.trace import NonRecordingSpan, SpanContext

from ..model.stored import SpanPart
from .errors import describe_error
from .values import MAX_ITEMS, Reader


class AttemptSpan(NonRecordingSpan):
    """Its name, status and end follow from the attempt, so task code cannot set them."""

    def __init__(self, context: SpanContext) -> None:
        super().__init__(context)
        self._attributes: dict[str, Any] = {}
        self._events: list[tuple[str, int, dict[str, Any]]] = []

    def is_recording(self) -> bool:
        return True

    def set_attribute(self, key: str, value: Any) -> None:
        if key in self._attributes or len(self._attributes) < MAX_ITEMS:
            self._attributes[key] = value

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        for key, value in attributes.items():
            self.set_attribute(key, value)

    def add_event(self, name: str, attributes: Any = None, timestamp: int | None = None) -> None:
        if len(self._events) < MAX_ITEMS:
            self._events.append((name, int(timestamp or time.time_ns()), dict(attributes or {})))

    def record_exception(
        self,
        exception: BaseException,
        attributes: Any = None,
        timestamp: int | None = None,
        escaped: bool = False,
    ) -> None:
        error = describe_error(exception)
        described = {
            "exception.type": error["error_type"],
            "exception.message": error["error_message"],
            "exception.stacktrace": error["traceback"],
        }
        self.add_event("exception", {**described, **(attributes or {})}, timestamp)

    def collected(self, reader: Reader) -> SpanPart:
        if not (self._attributes or self._events):
            return {}
        events = [(reader.text(name), at, reader.data(values)) for name, at, values in self._events]
        return {"attributes": reader.data(self._attributes), "events": events}
