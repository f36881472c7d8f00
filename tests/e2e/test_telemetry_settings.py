"""Other protocols, samplers, and Airflow's own tracing."""

import pytest
from harness import VERSION, oracle
from harness.receivers import Collector, HttpCollector

from airflow_audit_listener.demo.sandbox import wait_until

pytestmark = pytest.mark.breadth


def run_short(site):
    site.up().trigger("short")
    site.wait_for_runs("short")
    site.wait_for_delivery()


@pytest.mark.one_version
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
