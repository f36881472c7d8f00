"""Every sink. They load on first use, since one of them reports on all."""

from pkgutil import resolve_name

from ..model.notices import TO_CONNECTION, sink_of
from ..model.settings import Settings
from .base import Sink

_PACKAGE = __name__.partition(".")[0]
_SINKS = [
    "sinks.otel.spans:SpanSink",
    "sinks.otel.logs:LogSink",
    "sinks.otel.metrics:MetricSink",
    "incidents.sink:IncidentSink",
    "watch.sink:WatchSink",
    "changes.sink:ChangeSink",
    "channels.mail.sink:MailSink",
    "sinks.snowflake.sink:SnowflakeSink",
]


def known() -> list[type[Sink]]:
    return [resolve_name(f"{_PACKAGE}.{path}") for path in _SINKS]


def configured(settings: Settings) -> dict[str, type[Sink]]:
    routed = (sink_of(recipient) for route in settings.routes for recipient in route.to)
    connections = {name: _connection(name) for name in routed if name.startswith(TO_CONNECTION)}
    return {sink.name: sink for sink in known() if sink.is_configured(settings)} | connections


def find(name: str, settings: Settings) -> type[Sink] | None:
    """A connection that no route names any more is still told how its incidents end."""
    return _connection(name) if name.startswith(TO_CONNECTION) else configured(settings).get(name)


def archives(settings: Settings) -> list[type[Sink]]:
    return [sink for sink in configured(settings).values() if sink.is_archive]


def _connection(name: str) -> type[Sink]:
    """Each is a sink of its own, so that none waits for another."""
    return type(
        name, (resolve_name(f"{_PACKAGE}.channels.connection:ConnectionSink"),), {"name": name}
    )
