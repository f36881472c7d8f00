"""OTLP exporters and resources, configured by the standard `OTEL_*` variables.

The SDK's exporters read endpoints, headers and certificates. This adds what they ignore or
misread: protocol, `OTEL_*_EXPORTER`, `OTEL_SDK_DISABLED`, compression `none`, milliseconds.
"""

import functools
import logging
import os
import re
import threading
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from .deadline import within

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource

SCOPE = "airflow-audit-listener"
_EXPORTERS = {
    "traces": ("trace_exporter", "OTLPSpanExporter"),
    "metrics": ("metric_exporter", "OTLPMetricExporter"),
    "logs": ("log_exporter", "OTLPLogExporter"),
}
_NEVER_ACCEPTED = re.compile(r"INVALID_ARGUMENT|larger than max|code: (400|413)\b")


class ExportError(Exception):
    @property
    def permanent(self) -> bool:
        return bool(_NEVER_ACCEPTED.search(str(self)))


def _env(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip()


def _setting(signal: str, name: str) -> str:
    return _env(f"EXPORTER_OTLP_{signal.upper()}_{name}") or _env(f"EXPORTER_OTLP_{name}")


def _choice(signal: str, name: str, *allowed: str) -> str:
    value = _setting(signal, name).lower() or allowed[0]
    if value not in allowed:
        raise ValueError(f"OTEL_EXPORTER_OTLP_{name} is {value!r}; use {' or '.join(allowed)}")
    return value


def is_on(signal: str) -> bool:
    exporters = re.split(r"[\s,;]+", _env(f"{signal.upper()}_EXPORTER").lower() or "otlp")
    return (
        bool(_setting(signal, "ENDPOINT"))
        and _env("SDK_DISABLED").lower() != "true"
        and any(name.startswith("otlp") for name in exporters)
    )


def _milliseconds(name: str, value: str, default: int) -> float:
    if value and not (value.isdecimal() and int(value) > 0):
        raise ValueError(f"OTEL_{name} is {value!r}; use a positive number of milliseconds")
    return int(value or default) / 1000


def metric_interval() -> float:
    return _milliseconds("METRIC_EXPORT_INTERVAL", _env("METRIC_EXPORT_INTERVAL"), 60_000)


def prefers_deltas() -> bool:
    return _env("EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE").lower() in ("delta", "lowmemory")


def is_sampled(trace_id: str) -> bool:
    """Decided from the trace id alone, so a run is kept or dropped as a whole."""
    if not _env("TRACES_SAMPLER"):
        return True
    return bool(_sampler().should_sample(_no_parent(), int(trace_id, 16), "").decision.is_sampled())


def _no_parent() -> Any:
    from opentelemetry.context import Context

    return Context(root=True)  # an empty one would stand for the current context


@functools.cache
def _sampler() -> Any:
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider

    return TracerProvider(resource=Resource.get_empty(), shutdown_on_exit=False).sampler


@functools.lru_cache(maxsize=4096)
def resource(namespace: str, name: str) -> "Resource":
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.version import __version__

    # Not Resource.create(): its random instance id would start new series at each restart.
    ours = {
        "service.namespace": namespace,
        "service.name": name,
        "deployment.environment.name": os.getenv("AIRFLOW_ENV") or os.getenv("ENV") or "production",
        "telemetry.sdk.name": "opentelemetry",
        "telemetry.sdk.language": "python",
        "telemetry.sdk.version": __version__,
    }
    return Resource(ours).merge(OTELResourceDetector().detect())


_this_export = threading.local()


def _overhear(record: logging.LogRecord) -> bool:
    """An exporter returns only FAILURE; the reason is in what it logs. We report that ourselves."""
    heard = getattr(_this_export, "heard", None)
    if heard is not None and record.levelno >= logging.WARNING:
        heard.append(record.getMessage())
    return heard is None


def _listen_to_exporters() -> None:
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("opentelemetry.exporter.otlp."):
            filters = logging.getLogger(name).filters
            if _overhear not in filters:
                filters.insert(0, _overhear)  # before the SDK's own, which drops repeats


class Exporter:
    """Exports one signal. No connection outlives a call, so none is inherited by a fork."""

    def __init__(self, signal: str) -> None:
        protocol = _choice(signal, "PROTOCOL", "grpc", "http/protobuf").partition("/")[0]
        gzip = _choice(signal, "COMPRESSION", "none", "gzip") == "gzip"
        self.timeout = _milliseconds("EXPORTER_OTLP_TIMEOUT", _setting(signal, "TIMEOUT"), 10_000)
        package = f"opentelemetry.exporter.otlp.proto.{protocol}"
        module, name = _EXPORTERS[signal]
        if not find_spec(f"{package}.{module}"):  # logs were private before 1.46
            module = f"_{module}"
        compression = import_module("grpc" if protocol == "grpc" else package).Compression
        self._open = functools.partial(
            getattr(import_module(f"{package}.{module}"), name),
            compression=compression.Gzip if gzip else compression.NoCompression,
        )
        self.description = f"{protocol} to {_setting(signal, 'ENDPOINT')}"
        _listen_to_exporters()

    def export(self, batch: Any, deadline: float | None = None) -> None:
        heard: list[str] = []
        timeout = deadline or self.timeout

        def call() -> bool:
            _this_export.heard = heard
            exporter = self._open(timeout=timeout)
            try:
                return bool(exporter.export(batch).name == "SUCCESS")
            finally:
                exporter.shutdown()

        try:
            if within(deadline or timeout + 2, call):
                return
        except TimeoutError as late:  # older exporters retry for a minute, whatever the timeout
            heard.append(str(late))
        raise ExportError(" ".join(heard[-2:]) or "the collector did not accept the batch")
