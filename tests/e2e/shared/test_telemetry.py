"""Spans, logs and metrics, decoded from what real receivers got."""

from collections import Counter

import pytest
from harness import oracle
from harness.receivers import attributes_of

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


@pytest.fixture(scope="module")
def site(airflow):
    airflow.trigger(*(dags := ("diamond", "wide", "inside", "short")))
    airflow.wait_for_story("diamond", "quick", "1 SUCCESS")
    airflow.open_gate("diamond")
    airflow.wait_for_runs(*dags)
    airflow.wait_for_delivery()
    return airflow


def test_no_parent_is_missing_and_airflows_own_spans_stay_off(site):
    oracle.assert_traces_are_connected(site.collector.spans)
    own = ("worker.", "task_run.", "dag_run.")
    assert [span.name for span in site.collector.spans if span.name.startswith(own)] == []


def test_the_trace_shows_the_critical_path_through_tasks_that_never_ran(site):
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


def test_retries_are_separate_linked_spans(site):
    first, second = named(site, "diamond.wobbly")
    assert (first.error, second.error) == ("TimeoutError: no answer", None)
    assert (second.parent, links(second)) == (first.parent, [first.span_id])


def test_links_are_limited(site):
    assert len(links(named(site, "wide.gather")[0])) == 16


def test_attributes_and_resource(site):
    (span,) = named(site, "diamond.join")
    assert (span.resource["service.namespace"], span.resource["service.name"]) == (
        "diamond",
        "join",
    )
    assert not [name for name in span.resource if name.startswith("airflow")]
    place = [span.attributes[f"airflow.{name}"] for name in ("run_id", "try_number", "map_index")]
    assert (place, span.raw.kind) == (["r1", 1, -1], CONSUMER)
    assert span.attributes["airflow.queued_sec"] > 0


def test_spans_of_task_code_and_libraries_nest_under_the_attempt(site):
    (attempt,), (ours,), (library,) = (
        named(site, n) for n in ("inside.instrumented", "ours", "library")
    )
    assert (ours.parent, library.parent) == (attempt.span_id, ours.span_id)
    assert (attempt.attributes["rows"], len(attempt.attributes)) == (12, 31)
    assert [attributes_of(e) for e in attempt.raw.events if e.name == "checkpoint"] == [{"page": 3}]


def test_child_processes_join_the_trace(site):
    (shell,) = named(site, "inside.shell")
    assert (site.home / "traceparent").read_text() == f"00-{shell.trace_id}-{shell.span_id}-01\n"
    (forks,) = named(site, "inside.forks")
    made = Counter(span.name for span in site.collector.spans if span.parent == forks.span_id)
    assert made == {"before the fork": 300, "in the child": 1}


def test_a_provider_that_the_task_installs_wins(site):
    assert site.story("inside")["own_provider"] == "1 RUNNING, 1 SUCCESS"
    assert named(site, "theirs") == []


def test_a_task_with_no_telemetry_imports_no_exporter(site):
    assert (site.home / "loaded").read_text() == ""


def test_a_failure_is_a_log_record_tied_to_its_span(site):
    (span,) = named(site, "short.breaks")
    (record,) = [record for record in site.collector.logs if record.span_id.hex() == span.span_id]
    values = attributes_of(record)
    assert (record.severity_text, record.body.string_value) == ("ERROR", "short.breaks.failed")
    assert (values["exception.type"], values["exception.message"]) == ("ValueError", "it broke")
    assert "raise ValueError" in values["exception.stacktrace"]


def test_a_tasks_own_metrics_are_deltas(site):
    for name, value in (("orders", 5), ("library.calls", 2)):
        ((data, point),) = site.collector.points(name)
        assert (data.aggregation_temporality, point.as_int) == (DELTA, value)


@pytest.mark.breadth
def test_totals_survive_a_restart_and_series_do_not_grow_with_runs(airflow):
    site, labels = airflow, ("airflow.audit.attempts", "counted", "FAILED", "breaks")
    site.trigger("counted")
    site.wait_for_runs("counted")
    wait_until(lambda: counted(site, *labels) == 1, "the first total")
    site.audit("flush")
    series = set(site.collector.latest("airflow.audit.attempts"))
    site.courier().kill()
    site.trigger("counted", run_id="r2")
    wait_until(
        lambda: counted(site, "airflow.audit.runs", "counted", "FAILED") == 2, "the second run"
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


def test_a_hung_collector_does_not_fail_or_hang_a_task_that_exports_and_forks(airflow):
    airflow.collector.fault = "hung"
    try:
        airflow.trigger("forking")
        airflow.wait_for_runs("forking")
    finally:
        airflow.collector.fault = None
    assert airflow.end_of("forking").status == "SUCCESS"
    assert airflow.files_with("The task's own traces were not exported")
