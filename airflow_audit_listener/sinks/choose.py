"""Which sinks the settings ask for."""

from collections.abc import Callable
from functools import partial

from ..journal.cursors import MAIL, SNOWFLAKE
from ..journal.lease import Term
from ..model.settings import Settings
from ..telemetry import otlp
from .base import Sink
from .mail.sink import MailSink
from .otel.metrics import MetricSink
from .otel.signal import LogSink, SpanSink
from .snowflake.sink import SnowflakeSink


def configured_sinks(settings: Settings, term: Term | None) -> dict[str, Callable[[], Sink]]:
    """Builders, so that a sink with a bad setting pauses alone."""
    signals: dict[str, Callable[[], Sink]] = {
        "traces": partial(SpanSink, settings),
        "logs": LogSink,
        "metrics": partial(MetricSink, settings, term),
    }
    sinks = {name: build for name, build in signals.items() if otlp.is_on(name)}
    sinks[MAIL] = partial(MailSink, settings, term)
    if settings.snowflake_conn_id:
        sinks[SNOWFLAKE] = partial(SnowflakeSink, settings)
    return sinks
