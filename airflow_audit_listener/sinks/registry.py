"""Every sink. They load on first use, since one of them reports on all."""

from pkgutil import resolve_name

from ..model.settings import Settings
from .base import Sink

_SINKS = [
    "otel.spans:SpanSink",
    "otel.logs:LogSink",
    "otel.metrics:MetricSink",
    "mail.sink:MailSink",
    "snowflake.sink:SnowflakeSink",
]


def known() -> list[type[Sink]]:
    return [resolve_name(f"{__package__}.{path}") for path in _SINKS]


def configured(settings: Settings) -> dict[str, type[Sink]]:
    return {sink.name: sink for sink in known() if sink.is_configured(settings)}


def archives(settings: Settings) -> list[type[Sink]]:
    return [sink for sink in configured(settings).values() if sink.is_archive]
