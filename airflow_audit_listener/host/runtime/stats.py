"""Airflow's own metrics (StatsD, Datadog or OpenTelemetry, as the site has set them up)."""

import functools
from typing import Any

from ..config import AIRFLOW, flag


@functools.cache
def _client() -> Any:
    if not AIRFLOW.has_shared_stats:
        from airflow.stats import Stats

        return Stats
    from airflow._shared.observability.metrics import stats
    from airflow.observability.metrics.stats_utils import get_stats_factory

    if not AIRFLOW.has_stats_functions:
        stats.Stats.initialize(factory=get_stats_factory(stats.Stats))
        return stats.Stats
    legacy_names = flag("metrics", "legacy_names_on")
    stats.initialize(factory=get_stats_factory(), export_legacy_names=legacy_names)
    return stats


def gauge(name: str, value: float) -> None:
    _client().gauge(f"audit.{name}", value)
