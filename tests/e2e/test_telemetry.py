"""Spans, logs and metrics, decoded from what real receivers got."""

import pytest
from harness import VERSION, oracle
from harness.receivers import Collector, HttpCollector, attributes_of

from airflow_audit_listener.demo.sandbox import wait_until

DELTA, CUMULATIVE, CONSUMER = 1, 2, 5


def named(site, name):
    spans = {span.span_id: span for span in site.collector.spans if span.name == name}
    return sorted(spans.values(), key=lambda span: span.start)


def links(span):
    return [link.span_id.hex() for link in span.raw.links]


def counted(site, name, *labels):
    point = site.collector.latest(name).get(labels)
    return point.as_int if point else 0


class TestDefaults:
    @pytest.fixture(scope="class")
    def site(self, new_site):
        with new_site("traced", OTEL_METRIC_EXPORT_INTERVAL="1000") as site:
            dags = ("diamond", "wide", "inside", "short")
            site.up().trigger(*dags)
            site.wait_for_story("diamond", "quick", "1 SUCCESS")
            site.open_gate("diamond")
            site.wait_for_runs(*dags)
            site.wait_for_delivery()
            yield site

    def test_no_parent_is_missing_and_airflows_own_spans_stay_off(self, site):
        oracle.assert_traces_are_connected(site.collector.spans)
        own = ("worker.", "task_run.", "dag_run.")
        assert [span.name for span in site.collector.spans if span.name.startswith(own)] == []

    def test_the_trace_shows_the_critical_path_through_tasks_that_never_ran(self, site):
        root, start, quick, slow, join = (
            named(site, f"diamond{name}")[0] for name in ("", ".start", ".quick", ".slow", ".join")
        )
        assert (start.parent, slow.parent, join.parent) == (
            root.span_id,
            start.span_id,
            slow.span_id,
        )
        assert links(join) == [quick.span_id]
        assert named(site, "diamond.empty") == []

    def test_retries_are_separate_linked_spans(self, site):
        first, second = named(site, "diamond.wobbly")
        assert (first.error, second.error) == ("TimeoutError: no answer", None)
        assert (second.parent, links(second)) == (first.parent, [first.span_id])

    def test_links_are_limited(self, site):
        assert len(links(named(site, "wide.gather")[0])) == 16

    def test_attributes_and_resource(self, site):
        (span,) = named(site, "diamond.join")
        assert (span.resource["service.namespace"], span.resource["service.name"]) == (
            "diamond",
            "join",
        )
        assert not [name for name in span.resource if name.startswith("airflow")]
        place = [
            span.attributes[f"airflow.{name}"] for name in ("run_id", "try_number", "map_index")
        ]
        assert (place, span.raw.kind) == (["r1", 1, -1], CONSUMER)
        assert span.attributes["airflow.queued_sec"] > 0

    def test_spans_of_task_code_and_libraries_nest_under_the_attempt(self, site):
        (attempt,), (ours,), (library,) = (
            named(site, n) for n in ("inside.instrumented", "ours", "library")
        )
        assert (ours.parent, library.parent) == (attempt.span_id, ours.span_id)
        assert (attempt.attributes["rows"], len(attempt.attributes)) == (12, 31)
        assert [attributes_of(e) for e in attempt.raw.events if e.name == "checkpoint"] == [
            {"page": 3}
        ]

    def test_child_processes_join_the_trace(self, site):
        (shell,) = named(site, "inside.shell")
        assert (
            site.home / "traceparent"
        ).read_text() == f"00-{shell.trace_id}-{shell.span_id}-01\n"
        assert named(site, "in the child")[0].parent == named(site, "inside.forks")[0].span_id
        assert len([span for span in site.collector.spans if span.name == "before the fork"]) == 300

    def test_a_provider_that_the_task_installs_wins(self, site):
        assert site.story("inside")["own_provider"] == "1 RUNNING, 1 SUCCESS"
        assert named(site, "theirs") == []

    def test_a_task_with_no_telemetry_imports_no_exporter(self, site):
        assert (site.home / "loaded").read_text() == ""

    def test_a_failure_is_a_log_record_tied_to_its_span(self, site):
        (span,) = named(site, "short.breaks")
        (record,) = [
            record for record in site.collector.logs if record.span_id.hex() == span.span_id
        ]
        values = attributes_of(record)
        assert (record.severity_text, record.body.string_value) == ("ERROR", "short.breaks.failed")
        assert (values["exception.type"], values["exception.message"]) == ("ValueError", "it broke")
        assert "raise ValueError" in values["exception.stacktrace"]

    def test_a_tasks_own_metrics_are_deltas(self, site):
        for name, value in (("orders", 5), ("library.calls", 2)):
            ((data, point),) = site.collector.points(name)
            assert (data.aggregation_temporality, point.as_int) == (DELTA, value)

    def test_totals_survive_a_restart_and_series_do_not_grow_with_runs(self, site):
        labels = ("airflow.audit.attempts", "short", "breaks", "FAILED")
        wait_until(lambda: counted(site, *labels) == 1, "the first total")
        site.audit("flush")
        series = set(site.collector.latest("airflow.audit.attempts"))
        site.courier().kill()
        site.trigger("short", run_id="r2")
        wait_until(
            lambda: counted(site, "airflow.audit.runs", "short", "FAILED") == 2, "the second run"
        )
        assert counted(site, *labels) == 2
        assert set(site.collector.latest("airflow.audit.attempts")) == series
        data, _ = site.collector.points("airflow.audit.task.duration")[-1]
        duration = site.collector.latest("airflow.audit.task.duration")[labels[1:]]
        assert (data.aggregation_temporality, duration.count, sum(duration.bucket_counts)) == (
            CUMULATIVE,
            2,
            2,
        )
        assert (duration.explicit_bounds[0], duration.explicit_bounds[-1]) == (0.1, 86400)
        assert site.collector.points("airflow.audit.task.queue_wait")
        assert ("snowflake",) in site.collector.latest("airflow.audit.backlog")

    def test_a_hung_collector_does_not_fail_or_hang_a_task_that_exports_and_forks(self, site):
        site.collector.fault = "hung"
        site.trigger("inside", run_id="r2")
        site.wait_for_runs("inside", ends=2)
        site.collector.fault = None
        assert site.end_of("inside").status == "SUCCESS"
        assert site.files_with("The task's own traces were not exported")


def run_short(site):
    site.up().trigger("short")
    site.wait_for_runs("short")
    site.wait_for_delivery()


@pytest.mark.one_version
@pytest.mark.breadth
def test_http_with_headers_gzip_a_flat_trace_and_one_signal_elsewhere_over_tls(new_site, emulator):
    with HttpCollector() as http, Collector(emulator.certificate) as tls:
        env = http.env | {
            "OTEL_EXPORTER_OTLP_HEADERS": "X-Api-Key=a%20key",
            "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
            "OTEL_EXPORTER_OTLP_LOGS_PROTOCOL": " GRPC ",
            "OTEL_EXPORTER_OTLP_LOGS_COMPRESSION": "none",
            "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": f"https://127.0.0.1:{tls.port}",
            "OTEL_EXPORTER_OTLP_CERTIFICATE": emulator.certificate.ca_file,
            "OTEL_METRICS_EXPORTER": "None",
            "OTEL_SERVICE_NAME": "pipelines",
            "AIRFLOW__AUDIT__TRACE_PARENT": "Run",
        }
        with new_site("traced", **env) as site:
            run_short(site)
        spans = {span.name: span for span in http.spans}
        assert spans["short.breaks"].parent == spans["short.works"].parent == spans["short"].span_id
        assert spans["own work"].parent == spans["short.works"].span_id
        assert {span.resource["service.name"] for span in spans.values()} == {"pipelines"}
        assert (http.headers["x-api-key"], http.headers["content-encoding"]) == ("a key", "gzip")
        assert tls.headers["x-api-key"] == "a key"
        assert (len(tls.logs), http.logs, http.requests["metrics"]) == (2, [], [])


@pytest.mark.one_version
@pytest.mark.breadth
def test_the_sampler_keeps_or_drops_whole_runs_and_never_rows(new_site):
    env = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.5"}
    with new_site("traced", **env) as site:
        site.up()
        for number in range(8):
            site.trigger("short", run_id=f"r{number}")
        site.wait_for_runs("short", ends=8)
        site.wait_for_delivery()
        traces = {event.trace_id for event in site.events()}
        kept = {trace_id for trace_id in traces if int(trace_id[16:], 16) < 2**63}
        assert sorted(span.trace_id for span in site.collector.spans) == sorted(4 * list(kept))
        oracle.assert_snowflake_matches_airflow(site)


@pytest.mark.breadth
def test_with_airflows_own_tracing_on_a_run_is_still_one_trace_with_one_root(new_site):
    with HttpCollector() as http:
        env = http.env | {"AIRFLOW__TRACES__OTEL_ON": "True", "OTEL_BSP_SCHEDULE_DELAY": "500"}
        if VERSION < (3, 2):
            env |= {
                "AIRFLOW__TRACES__OTEL_HOST": "127.0.0.1",
                "AIRFLOW__TRACES__OTEL_PORT": str(http.port),
            }
        else:
            env["OTEL_TRACES_EXPORTER"] = "otlp_proto_http"
        with new_site("traced", **env) as site:
            run_short(site)
            (trace_id,) = {event.trace_id for event in site.events()}

            def spans():
                return {span.span_id: span for span in http.spans if span.trace_id == trace_id}

            ours = {
                span.name: span
                for span in spans().values()
                if "airflow.attempt_id" in span.attributes
            }
            assert set(ours) == {"short.works", "short.breaks"}
            root = wait_until(
                lambda: spans().get(ours["short.works"].parent), "Airflow's root span"
            )
            assert root.name == ("dag_run.short" if VERSION >= (3, 2) else "short")
            assert [span.name for span in spans().values() if not span.parent] == [root.name]
