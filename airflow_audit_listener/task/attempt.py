"""The attempt that this process is running, from its start hook to its hand-over."""

import logging
import os
import resource
import sys
import time
from contextlib import ExitStack
from typing import Any

from opentelemetry.trace import SpanContext, TraceFlags

from .. import ids, otlp
from ..guard import guarded
from ..host import handover, heartbeat, hooks, operators
from ..host.secrets import redact_data
from ..notes import Note
from . import telemetry
from .errors import describe_error
from .span import AttemptSpan

log = logging.getLogger(__name__)


class Attempt:
    def __init__(self, ti: Any) -> None:
        self.ti = ti
        self.pid = os.getpid()
        self.id, self.trace = hooks.identify(ti)
        self.facts: dict[str, Any] = {}
        self.cleanup = ExitStack()
        self._began = time.monotonic()
        self._cpu_before = _usage()[0]
        sampled = self.trace.sampled
        if sampled is None:
            sampled = otlp.is_sampled(self.trace.trace_id)
        trace_id, span_id = int(self.trace.trace_id, 16), int(ids.span_id(self.id), 16)
        self.span = AttemptSpan(SpanContext(trace_id, span_id, False, TraceFlags(int(sampled))))

    def observed(self) -> dict[str, Any]:
        cpu_sec, peak_rss_mb = _usage()
        details: dict[str, Any] = operators.touched(self.ti.task)
        if self.facts:
            details["facts"] = self.facts
        return {
            "wall_sec": round(time.monotonic() - self._began, 3),
            "cpu_sec": round(cpu_sec - self._cpu_before, 3),
            "peak_rss_mb": round(peak_rss_mb, 1),
            "details": redact_data(details),
            "span": self.span.collected(),
        }


current: Attempt | None = None


def is_current(ti: Any) -> bool:
    return current is not None and hooks.key_of_task(current.ti) == hooks.key_of_task(ti)


def begin(ti: Any) -> None:
    global current
    if current:  # `airflow dags test` runs every attempt in one process
        current.cleanup.close()
    current = Attempt(ti)
    current.cleanup.enter_context(telemetry.serving(current.span, ti.dag_id, ti.task_id))


def end(ti: Any, error: BaseException | str | None) -> None:
    global current
    _fail_open(ti)
    attempt, current = current or Attempt(ti), None  # a template error comes before the start hook
    with attempt.cleanup:
        log.info("Audited as attempt %s in trace %s", attempt.id, attempt.trace.trace_id)
        _hand_over(ti, Note("end", **describe_error(error), **attempt.observed()))


def pause() -> None:
    """The process is leaving with no end hook: it defers, reschedules or, up to 3.0, skips."""
    global current
    if current is None or current.pid != os.getpid():
        return
    state = hooks.state_of(current.ti)
    if state == "skipped":
        end(current.ti, None)
        return
    attempt, current = current, None
    with attempt.cleanup:
        note = Note("pause", **attempt.observed())
        news = note.span or note.details.keys() - {"inlets", "outlets"}
        # The next poke of a sensor would delete the XCom, through the backend's `purge()`.
        if news and state in ("deferred", "awaiting_input"):
            _hand_over(attempt.ti, note)


@guarded
def _fail_open(ti: Any) -> None:
    """With no courier able to mail, Airflow sends its own mail just after this hook."""
    task = getattr(ti, "task", None)
    final = hooks.state_of(ti) == "failed"
    if final and operators.is_muted(task) and not heartbeat.mail_is_working():
        log.warning("No audit courier is able to mail, so Airflow's own failure mail is sent")
        operators.unmute(task)


def _hand_over(ti: Any, note: Note) -> None:
    try:
        if handover.TASKS_REACH_DATABASE:
            from ..journal import inbox, migrate

            if hooks.runs_in_a_command(ti):  # no courier may have run here yet
                migrate.upgrade()
            inbox.put([(ti.dag_id, ti.run_id, hooks.key_of_task(ti), note)])
        elif handover.is_safe():
            handover.push(ti, note.encode())
    except Exception as error:  # expected when the attempt was cleared or its run deleted
        log.warning("The audit row will lack this attempt's details: %s", type(error).__name__)


def _usage() -> tuple[float, float]:
    """CPU seconds of this process and its children, and the peak MiB of the largest."""
    both = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    peak = max(usage.ru_maxrss for usage in both) / (2**20 if sys.platform == "darwin" else 2**10)
    return sum(usage.ru_utime + usage.ru_stime for usage in both), peak
