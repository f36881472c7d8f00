"""Makes the plain OpenTelemetry API work in a task, at no cost until the task uses it.

`set_tracer_provider` works once, and that once belongs to the user's code. So our providers are
put into the API's globals directly, where a later call of theirs replaces them.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from opentelemetry import context, metrics, trace
from opentelemetry.metrics import _internal as metrics_globals
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ..telemetry import otlp

if TYPE_CHECKING:
    from .export import Exports

_service: tuple[str, str] | None = None
_exports: "Exports | None" = None


def _started() -> "Exports":
    global _exports
    if _exports is None:
        from .export import Exports

        assert _service
        _exports = Exports(*_service)
    return _exports


def _is_airflows_own(scope: str) -> bool:
    """These would start to report merely because a provider exists."""
    own = scope.startswith(("airflow.", "opentelemetry-sdk"))
    return own and not scope.startswith("airflow.providers.")


class _Tracer(trace.ProxyTracer):
    @property
    def _tracer(self) -> trace.Tracer:
        provider = trace.get_tracer_provider()
        scope = (self._instrumenting_module_name, self._instrumenting_library_version)
        if not isinstance(provider, trace.ProxyTracerProvider):
            return provider.get_tracer(*scope)
        if _service is None or _is_airflows_own(scope[0]):
            return self._noop_tracer
        return _started().tracer(*scope)


class _TracerProvider(trace.ProxyTracerProvider):
    """A proxy by type too, which is how careful code checks that no provider is set."""

    def get_tracer(self, *args: Any, **kwargs: Any) -> trace.Tracer:
        return _Tracer(*args, **kwargs)


class _MeterProvider(metrics.MeterProvider):
    def get_meter(self, name: str, version: str | None = None, *_: Any, **__: Any) -> metrics.Meter:
        if _service is None or _is_airflows_own(name):
            return metrics.NoOpMeter(name)
        return _started().meter(name, version)


@contextmanager
def serving(span: trace.Span, dag_id: str, task_id: str) -> Iterator[None]:
    global _service
    _service = (dag_id, task_id)
    with ExitStack() as stack:
        stack.callback(_finish)
        if otlp.is_on("traces"):
            if trace._TRACER_PROVIDER is None:
                trace._TRACER_PROVIDER = _TracerProvider()
            stack.callback(context.detach, context.attach(trace.set_span_in_context(span)))
            stack.enter_context(_traceparent())
        provider = metrics_globals._METER_PROVIDER
        if otlp.is_on("metrics") and (provider is None or isinstance(provider, _MeterProvider)):
            metrics_globals._METER_PROVIDER = provider = _MeterProvider()
            metrics_globals._PROXY_METER_PROVIDER.on_set_meter_provider(provider)
        yield


@contextmanager
def _traceparent() -> Iterator[None]:
    """Of the current span, for child processes."""
    before, carrier = os.environ.get("TRACEPARENT"), dict[str, str]()
    TraceContextTextMapPropagator().inject(carrier)
    os.environ["TRACEPARENT"] = carrier["traceparent"]
    try:
        yield
    finally:
        os.environ.pop("TRACEPARENT", None)
        if before:
            os.environ["TRACEPARENT"] = before


def _finish() -> None:
    global _service, _exports
    exports, _service, _exports = _exports, None, None
    if exports:
        exports.finish()
