"""Which sinks the settings ask for."""

from collections.abc import Callable
from functools import partial

from .. import otlp
from ..journal.cursors import MAIL, SNOWFLAKE
from ..settings import Settings
from .base import Sink
from .mail.sink import MailSink
from .metrics import MetricSink
from .otel import LogSink, SpanSink
from .snowflake import SnowflakeSink


def configured_sinks(settings: Settings, holder: str | None) -> dict[str, Callable[[], Sink]]:
    """Builders, so that a sink with a bad setting fails alone."""
    signals: dict[str, Callable[[], Sink]] = {
        "traces": SpanSink,
        "logs": LogSink,
        "metrics": partial(MetricSink, settings, holder),
    }
    sinks = {name: build for name, build in signals.items() if otlp.is_on(name)}
    sinks[MAIL] = partial(MailSink, settings, holder)
    if settings.snowflake_conn_id:
        sinks[SNOWFLAKE] = partial(SnowflakeSink, settings)
    return sinks
