import os
import sys

import kit
from kit import RETRY, BashOperator, EmptyOperator, fails, new_dag, passes, task, waits
from opentelemetry import metrics, trace

from airflow_audit_listener import get_meter, get_tracer, instrument_task, instrument_task_context

library_tracer = trace.get_tracer("some.library")
library_counter = metrics.get_meter("some.library").create_counter("library.calls")

with new_dag("diamond"):

    @task(**RETRY)
    def wobbly(ti=None):
        if ti.try_number == 1:
            raise TimeoutError("no answer")

    start, join = passes("start"), passes("join")
    start >> [passes("quick"), waits("slow", "diamond")] >> EmptyOperator(task_id="empty") >> join
    join >> wobbly()

with new_dag("wide"):
    [passes(f"part_{number}") for number in range(18)] >> passes("gather")

with new_dag("inside"):

    @task
    @instrument_task
    def instrumented(**context):
        with instrument_task_context(context) as span:
            span.set_attributes({"rows": 12, **{f"extra.{number}": number for number in range(40)}})
            span.add_event("checkpoint", {"page": 3})
            with (
                get_tracer().start_as_current_span("ours"),
                library_tracer.start_as_current_span("library"),
            ):
                get_meter().create_counter("orders").add(5)
                library_counter.add(2)

    @task
    def forks():
        for _ in range(300):  # enough for an export before the fork
            library_tracer.start_span("before the fork").end()
        if not (child := os.fork()):
            library_tracer.start_span("in the child").end()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0

    @task
    def own_provider():
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        provider, kept = TracerProvider(), InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(kept))
        trace.set_tracer_provider(provider)
        library_tracer.start_span("theirs").end()
        assert [span.name for span in kept.get_finished_spans()] == ["theirs"]

    def note_exporters(_):
        loaded = [name for name in sys.modules if name.startswith(("grpc", "snowflake.connector"))]
        (kit.HOME / "loaded").write_text(" ".join(loaded))

    instrumented(), forks(), own_provider()
    passes("plain", on_success_callback=note_exporters)
    BashOperator(task_id="shell", bash_command=f"echo $TRACEPARENT > {kit.HOME}/traceparent")

with new_dag("short"):

    @task
    def works():
        library_tracer.start_span("own work").end()

    works() >> fails("breaks")

with new_dag("counted"):
    fails("breaks")

with new_dag("forking"):
    forks()
