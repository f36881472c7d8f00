"""What the standard `OTEL_*` variables ask for.

The SDK ignores or misreads several: protocol, `OTEL_*_EXPORTER`, `OTEL_SDK_DISABLED`, compression
`none`, milliseconds. As with our own options, a bad value pauses what it governs.
"""

import functools
import os
import re
from typing import TYPE_CHECKING, Any

from ..model.settings import Paused, boolean, unquoted

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource

SCOPE = "airflow-audit-listener"
_RATIOS = {"always_on": 1.0, "always_off": 0.0, "traceidratio": None}


def _env(name: str) -> str:
    return unquoted(os.environ.get(f"OTEL_{name}", ""))


def _bad(name: str, value: str, allowed: object) -> Paused:
    return Paused(f"OTEL_{name} is {value!r}; use {allowed}. This signal waits until it is mended.")


def own_setting(signal: str, name: str) -> str:
    return _env(f"EXPORTER_OTLP_{signal.upper()}_{name}")


def setting(signal: str, name: str) -> str:
    return own_setting(signal, name) or _env(f"EXPORTER_OTLP_{name}")


def choice(signal: str, name: str, *allowed: str) -> str:
    value = setting(signal, name).lower() or allowed[0]
    if value not in allowed:
        raise _bad(f"EXPORTER_OTLP_{name}", value, " or ".join(allowed))
    return value


def is_disabled() -> bool:
    try:
        return boolean(_env("SDK_DISABLED") or "false")
    except ValueError as allowed:
        raise _bad("SDK_DISABLED", _env("SDK_DISABLED"), allowed) from None


def is_on(signal: str) -> bool:
    """With a bad OTEL_SDK_DISABLED it is on, and its exporter refuses to be built."""
    exporters = re.findall(r"\w+", _env(f"{signal.upper()}_EXPORTER").lower() or "otlp")
    if not (setting(signal, "ENDPOINT") and any(name.startswith("otlp") for name in exporters)):
        return False
    try:
        return not is_disabled()
    except Paused:
        return True


def _positive(name: str, value: str) -> float:
    if not (re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", value) and float(value)):
        raise _bad(name, value, "a positive number")
    return float(value)


def timeout(signal: str) -> float:
    """The specification says milliseconds and the SDK reads seconds. Its size tells which it is."""
    number = _positive("EXPORTER_OTLP_TIMEOUT", setting(signal, "TIMEOUT") or "10")
    return number if number < 1000 else number / 1000


def metric_interval() -> float:
    return _positive("METRIC_EXPORT_INTERVAL", _env("METRIC_EXPORT_INTERVAL") or "60000") / 1000


def batch_delay() -> float:
    return _positive("BSP_SCHEDULE_DELAY", _env("BSP_SCHEDULE_DELAY") or "5000") / 1000


def prefers_deltas() -> bool:
    return _env("EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE").lower() in ("delta", "lowmemory")


def sampled_share() -> float:
    """The SDK would take a bad sampler, or a bad share, as keeping everything."""
    sampler = _env("TRACES_SAMPLER").lower().removeprefix("parentbased_") or "always_on"
    if sampler not in _RATIOS:
        raise _bad("TRACES_SAMPLER", _env("TRACES_SAMPLER"), " or ".join(_RATIOS))
    if (share := _RATIOS[sampler]) is not None:
        return share
    typed = _env("TRACES_SAMPLER_ARG") or "1"
    if not (re.fullmatch(r"\d*\.?\d+(e-\d+)?", typed) and float(typed) <= 1):
        raise _bad("TRACES_SAMPLER_ARG", typed, "a number from 0 to 1")
    return float(typed)


def is_sampled(trace_id: str) -> bool:
    """Decided from the trace id alone, so a run is kept or dropped as a whole."""
    if (share := sampled_share()) == 1:
        return True
    from opentelemetry.sdk.trace.sampling import TraceIdRatioBased

    decided: Any = TraceIdRatioBased(share).should_sample(None, int(trace_id, 16), "")
    return bool(decided.decision.is_sampled())


@functools.lru_cache(maxsize=4096)
def resource(namespace: str, name: str) -> "Resource":
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.version import __version__

    # Not Resource.create(): its random instance id would start new series at each restart.
    ours = {
        "service.namespace": namespace,
        "service.name": name,
        "telemetry.sdk.name": "opentelemetry",
        "telemetry.sdk.language": "python",
        "telemetry.sdk.version": __version__,
    }
    if environment := unquoted(os.getenv("AIRFLOW_ENV") or os.getenv("ENV") or ""):
        ours["deployment.environment.name"] = environment
    return Resource(ours).merge(OTELResourceDetector().detect())
