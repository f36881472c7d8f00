"""A run's trace context, the same in the task process and in the courier."""

from datetime import datetime
from types import SimpleNamespace
from typing import Any

from opentelemetry.trace import format_span_id, format_trace_id, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ..model.ids import digest
from ..model.snapshots import Trace
from .config import AIRFLOW, native_tracing, settings


def carried(carrier: Any) -> Trace | None:
    if not isinstance(carrier, dict) or not (AIRFLOW.always_fills_carrier or native_tracing()):
        return None
    parent = {"traceparent": str(carrier.get("traceparent"))}  # a bad `tracestate` would be logged
    found = get_current_span(TraceContextTextMapPropagator().extract(parent)).get_span_context()
    sampled = found.trace_flags.sampled if native_tracing() else None
    ids = (format_trace_id(found.trace_id), format_span_id(found.span_id))
    return Trace(*ids, sampled) if found.is_valid else None


def derived(dag_id: str, run_id: str, started_at: datetime | None) -> Trace:
    if AIRFLOW.derives_trace_ids and native_tracing() and started_at:
        from airflow.traces.utils import gen_dag_span_id, gen_trace_id

        run = SimpleNamespace(dag_id=dag_id, run_id=run_id, start_date=started_at)
        return Trace(gen_trace_id(run), gen_dag_span_id(run), True)
    # A clear and a reused run id both give a new start time.
    trace_id = digest(settings().deployment, dag_id, run_id, started_at)
    return Trace(trace_id, digest(trace_id)[:16])
