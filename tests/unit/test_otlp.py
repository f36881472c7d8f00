"""Spans, logs and metrics at their edges, against real gRPC and HTTP receivers."""

from datetime import timedelta

import pytest
from harness.carrier import Carrier, read_health
from harness.history import append, at, attempts, rows
from harness.receivers import HttpCollector, attributes_of

from airflow_audit_listener.journal import retention, schema
from airflow_audit_listener.model.events import now
from airflow_audit_listener.model.settings import Paused, Settings, parse_settings
from airflow_audit_listener.sinks.otel.logs import LogSink
from airflow_audit_listener.sinks.otel.metrics import MetricSink
from airflow_audit_listener.sinks.otel.spans import SpanSink
from airflow_audit_listener.telemetry import otlp
from airflow_audit_listener.telemetry.exporter import Exporter

PLACED = {"context": {"parent": "1" * 16}}
FAILED = {"error": ("Error", "it broke"), **PLACED}


def test_batches_of_large_spans_and_logs_are_bounded_in_bytes(collector):
    context = {"parent": "1" * 16, "traceback": "x" * 8000}
    events = attempts(600, error=("Error", "y" * 4000), context=context)
    SpanSink(Settings()).deliver(events)
    LogSink(Settings()).deliver(events)
    assert (len(collector.spans), len(collector.logs)) == (600, 600)
    assert (
        max(r.ByteSize() for requests in collector.requests.values() for r in requests) < 1_100_000
    )
    assert collector.logs[0].span_id.hex() == collector.spans[0].span_id


def test_a_span_that_is_refused_among_others_is_set_aside(term, collector):
    collector.poison = b"d.odd"
    carrier = Carrier("traces", term)
    append(rows("d", "r", "odd", at(), 1, **PLACED))
    assert carrier.round().condition == "failing"  # alone, it could be the collector's fault
    append(attempts(5, **PLACED))
    state = carrier.round()
    assert (state.pending, state.set_aside, state.last_error) == (0, 1, None)
    assert len({span.span_id for span in collector.spans}) == 5


@pytest.mark.parametrize("fault", ["bad request", "redirect", "login page"])
@pytest.mark.parametrize("signal", ["traces", "logs"])
def test_a_proxy_that_takes_nothing_is_an_outage(term, collector, signal, fault):
    if fault != "bad request" and not isinstance(collector, HttpCollector):
        pytest.skip("gRPC has no such answer")
    carrier = Carrier(signal, term)
    append(attempts(200, **FAILED))
    collector.fault = fault
    state = carrier.round()
    assert (state.pending, state.set_aside, state.last_success) == (400, 0, None)
    assert (state.condition, collector.calls[signal] <= 4) == ("failing", True)
    collector.fault = None
    assert carrier.round().condition == "ok"
    assert len(collector.spans + collector.logs) == 200


def test_only_a_real_send_counts(term, collector):
    carrier = Carrier("logs", term)
    collector.signals = ()
    append(attempts(3))
    state = carrier.flush()
    assert (state.pending, state.last_success, state.condition) == (0, None, "idle")


def test_a_collector_with_no_logs_pipeline_is_no_fault_and_stops_no_pruning(term, collector):
    collector.signals = ("traces",)
    logs, traces = Carrier("logs", term), Carrier("traces", term)
    append(attempts(1, **FAILED))
    assert (logs.round().condition, traces.round().condition) == ("not taken", "ok")
    assert [problem for problem in read_health().problems() if "logs" in problem] == []
    assert retention.prune(at(day=1)) == 2
    assert logs.round().condition == "not taken"  # though nothing waits now

    append(attempts(1, "later", **FAILED))
    collector.signals = ("logs",)
    assert (logs.round().condition, traces.round().condition) == ("ok", "failing")
    assert (len(collector.logs), retention.prune(at(day=1))) == (1, 0)


def test_spans_wait_while_trace_parent_is_bad_and_then_follow_it(term, collector):
    bad = Carrier("traces", term, parse_settings({"trace_parent": "flat"}.get))
    append(attempts(1, context={"parent": "1" * 16, "root_span": "2" * 16}))
    assert (bad.round().pending, collector.spans) == (2, [])
    Carrier("traces", term, Settings(trace_parent="run")).round()
    (span,) = collector.spans
    assert (span.parent, [link.span_id.hex() for link in span.raw.links]) == ("2" * 16, ["1" * 16])


@pytest.mark.parametrize(("temporality", "expected"), [("cumulative", [3, 4]), ("Delta", [3, 1])])
def test_events_that_are_offered_twice_count_once(
    term, collector, monkeypatch, temporality, expected
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", temporality)
    events = append(attempts(4))
    for batch in (events[:6], events[6:]):
        sink = MetricSink(Settings(), term)
        sink.deliver(batch)
        sink.deliver(batch)
        sink.send_due(hurried=False)
    assert [point.as_int for _, point in collector.points("airflow.audit.attempts")] == expected


def test_series_of_deleted_dags_and_of_long_idle_tasks_expire(journal, term, collector):
    carrier = Carrier("metrics", term)

    def exported():
        collector.requests["metrics"].clear()
        carrier.flush()
        return set(collector.latest("airflow.audit.attempts"))

    append(rows("d", "r", "renamed", at(), 1))
    exported()
    with journal.begin() as db:
        db.execute(schema.metric.update().values(counted_at=now() - timedelta(days=36)))
    append([*attempts(1), *rows("deleted", "r", "t", at(), 1)])
    assert len(exported()) == 3
    assert exported() == {("d", "SUCCESS", "t")}


def test_gauges_are_no_ratios_and_no_environment_is_made_up(term, collector, monkeypatch):
    monkeypatch.delenv("ENV", raising=False)
    otlp.resource.cache_clear()
    Carrier("metrics", term).round()
    (group,) = collector.requests["metrics"][-1].resource_metrics
    assert {m.unit for m in group.scope_metrics[0].metrics if m.HasField("gauge")} == {"{event}"}
    assert "deployment.environment.name" not in attributes_of(group.resource)
    monkeypatch.setenv("AIRFLOW_ENV", "staging")
    assert otlp.resource("a", "b").attributes["deployment.environment.name"] == "staging"


def test_the_standard_switches(monkeypatch):
    assert not otlp.is_on("traces")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://127.0.0.1:1")
    assert (otlp.is_on("traces"), otlp.is_on("logs")) == (True, False)
    monkeypatch.setenv("OTEL_SDK_DISABLED", '"True"')
    assert not otlp.is_on("traces")


@pytest.mark.parametrize(
    ("typed", "seconds"), [("30", 30), ("0.5", 0.5), ("'2500'", 2.5), ("", 10)]
)
def test_a_timeout_in_seconds_or_milliseconds(collector, monkeypatch, typed, seconds):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", typed)
    assert Exporter("traces").timeout == seconds


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("EXPORTER_OTLP_TIMEOUT", "soon"),
        ("SDK_DISABLED", "ture"),
        ("TRACES_SAMPLER", "sometimes"),
        ("TRACES_SAMPLER_ARG", "10%"),
    ],
)
def test_a_bad_variable_pauses_its_signal(monkeypatch, name, value):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "traceidratio")
    monkeypatch.setenv(f"OTEL_{name}", value)
    assert otlp.is_on("traces")
    with pytest.raises(Paused, match=f"OTEL_{name} is '{value}'; use"):
        SpanSink(Settings())
