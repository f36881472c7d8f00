"""Metrics. Their totals live in the journal, so they are right across restarts and leaders."""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from opentelemetry.sdk.metrics import export as sdk
from sqlalchemy import delete, insert, select

from ...host.database import engine
from ...journal import lease
from ...journal.schema import metric
from ...model import ids
from ...model.events import Event, now
from ...model.settings import Settings
from ...model.stored import Series
from ...telemetry import otlp
from .. import health
from ..base import Receipt
from .signal import SCOPE, SignalSink, ends, nanoseconds

BUCKETS = (0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400)
_SERIES_AT_ONCE = 1000
_SERIES_LIFE = timedelta(days=35)  # with nothing to count, as for a task that was renamed
_CUMULATIVE = sdk.AggregationTemporality.CUMULATIVE


def _measurements(event: Event) -> Iterator[tuple[str, dict[str, Any], float | None]]:
    """Name, labels and, for a histogram, seconds. No label grows with runs, tries or indexes."""
    labels = {"airflow.dag_id": event.dag_id}
    if event.task_id:
        labels["airflow.task_id"] = event.task_id
    outcome = labels | {"airflow.status": event.status}
    yield ("airflow.audit.runs" if event.is_run else "airflow.audit.attempts"), outcome, None
    if event.duration_sec is not None:
        kind = "run" if event.is_run else "task"
        yield f"airflow.audit.{kind}.duration", outcome, event.duration_sec
    if event.queued_sec is not None and not event.is_run:
        place = {"airflow.pool": event.pool or "", "airflow.queue": event.queue or ""}
        yield "airflow.audit.task.queue_wait", labels | place, event.queued_sec


class MetricSink(SignalSink):
    name = "metrics"

    def __init__(self, settings: Settings, term: lease.Term | None = None) -> None:
        settings.require("deployment")
        super().__init__(settings, term)
        self._resource = otlp.resource(settings.deployment, otlp.SCOPE)
        self._interval = otlp.metric_interval()
        self._export_at = 0.0

    def deliver(self, events: Sequence[Event]) -> Receipt:
        measured = defaultdict(list)
        for event in ends(events):
            for name, labels, seconds in _measurements(event):
                series_id = ids.digest(name, *labels.values())
                measured[series_id].append((event.seq, name, labels, seconds))
        if not measured:
            return Receipt()
        these = metric.c.series_id.in_(list(measured))
        with lease.writing(self.term) as db:
            totals = {row.series_id: row.series for row in db.execute(select(metric).where(these))}
            for series_id, measurements in measured.items():
                for seq, name, labels, seconds in measurements:
                    new = Series(name=name, labels=labels, since=time.time_ns(), seq=0, count=0)
                    _count(totals.setdefault(series_id, new), seq, seconds)
            db.execute(delete(metric).where(these))
            rows = [{"series_id": key, "series": series} for key, series in totals.items()]
            db.execute(insert(metric).values(counted_at=now()), rows)
        return Receipt()

    def send_due(self, *, hurried: bool) -> Receipt:
        from ...host.tables import dags  # `status` loads every sink, and needs no Airflow models

        if (early := self._export_at - time.monotonic()) > 0 and not hurried:
            return Receipt(again_in=early)
        temporality = sdk.AggregationTemporality.DELTA if otlp.prefers_deltas() else _CUMULATIVE
        with engine().connect() as db:
            living = dags.living(db)
        after = ""
        while rows := self._page(after):
            self._export([_total(row.series, temporality) for row in rows])
            after = rows[-1].series_id
            done = [r.series_id for r in rows if temporality != _CUMULATIVE or _is_over(r, living)]
            if done:
                with lease.writing(self.term) as db:
                    db.execute(delete(metric).where(metric.c.series_id.in_(done)))
        self._export(list(_own_metrics()))
        self._export_at = time.monotonic() + self._interval
        return Receipt(True, again_in=self._interval)

    def _page(self, after: str) -> Sequence[Any]:
        query = select(metric).where(metric.c.series_id > after).order_by(metric.c.series_id)
        with engine().connect() as db:
            return db.execute(query.limit(_SERIES_AT_ONCE)).all()

    def _export(self, batch: list[sdk.Metric]) -> None:
        by_name: dict[str, sdk.Metric] = {}
        for point in batch:
            merged = by_name.setdefault(point.name, point)
            if merged is not point:
                merged.data.data_points.extend(point.data.data_points)  # type: ignore[union-attr]
        scope = sdk.ScopeMetrics(SCOPE, list(by_name.values()), "")
        super()._export(sdk.MetricsData([sdk.ResourceMetrics(self._resource, [scope], "")]))


def _is_over(row: Any, living_dags: set[str]) -> bool:
    is_idle = bool(row.counted_at and now() - row.counted_at > _SERIES_LIFE)
    return is_idle or row.series["labels"]["airflow.dag_id"] not in living_dags


def _count(series: Series, seq: int, seconds: float | None) -> None:
    if seq <= series["seq"]:  # offered again after a crash
        return
    series["seq"] = seq
    series["count"] += 1
    if seconds is not None:
        series.setdefault("buckets", [0] * (len(BUCKETS) + 1))[bisect_left(BUCKETS, seconds)] += 1
        series["sum"] = series.get("sum", 0) + seconds
        series["min"] = min(series.get("min", seconds), seconds)
        series["max"] = max(series.get("max", seconds), seconds)


def _total(series: Series, temporality: sdk.AggregationTemporality) -> sdk.Metric:
    common = (series["labels"], series["since"], time.time_ns(), series["count"])
    if "buckets" not in series:
        total = sdk.Sum([sdk.NumberDataPoint(*common)], temporality, True)
        return sdk.Metric(series["name"], "", "1", total)
    point = sdk.HistogramDataPoint(
        *common, series["sum"], series["buckets"], BUCKETS, series["min"], series["max"]
    )
    return sdk.Metric(series["name"], "", "s", sdk.Histogram([point], temporality))


def _own_metrics() -> Iterator[sdk.Metric]:
    with engine().connect() as db:
        sinks, since = health.read(db).sinks, nanoseconds(lease.read(db).watching_since)
    for sink in sinks:
        common = ({"sink": sink.name}, since, time.time_ns())
        for name, value in (("backlog", sink.pending), ("set_aside", sink.set_aside)):
            gauge = sdk.Gauge([sdk.NumberDataPoint(*common, value)])
            # Prometheus would name a gauge with the unit "1" a ratio.
            yield sdk.Metric(f"airflow.audit.{name}", "", "{event}", gauge)
        failures = sdk.Sum([sdk.NumberDataPoint(*common, sink.failures)], _CUMULATIVE, True)
        yield sdk.Metric("airflow.audit.delivery_failures", "", "1", failures)
