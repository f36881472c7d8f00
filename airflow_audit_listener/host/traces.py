"""A run's trace context, the same in the task process and in the courier."""

import re
from datetime import datetime
from types import SimpleNamespace
from typing import Any

from ..model.ids import digest
from ..model.snapshots import Trace
from .config import AIRFLOW, native_tracing, settings

_TRACEPARENT = re.compile(r"\w\w-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})")


def carried(carrier: Any) -> Trace | None:
    if not isinstance(carrier, dict) or not (AIRFLOW.always_fills_carrier or native_tracing()):
        return None
    if not (match := _TRACEPARENT.fullmatch(str(carrier.get("traceparent")))):
        return None
    return Trace(match[1], match[2], bool(int(match[3], 16) & 1) if native_tracing() else None)


def derived(dag_id: str, run_id: str, started_at: datetime | None) -> Trace:
    if AIRFLOW.derives_trace_ids and native_tracing() and started_at:
        from airflow.traces.utils import gen_dag_span_id, gen_trace_id

        run = SimpleNamespace(dag_id=dag_id, run_id=run_id, start_date=started_at)
        return Trace(gen_trace_id(run), gen_dag_span_id(run), True)
    # A clear and a reused run id both give a new start time.
    trace_id = digest(settings().deployment, dag_id, run_id, started_at)
    return Trace(trace_id, digest(trace_id)[:16])
