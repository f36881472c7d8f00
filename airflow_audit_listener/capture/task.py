"""The recording of the attempt that this process runs, from its start hook to its hand-over."""

import logging
import os
import resource
import sys
import time
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from opentelemetry.trace import SpanContext, TraceFlags

from ..host import config
from ..host.runtime import handover, heartbeat, hooks, lineage, operators
from ..model import ids
from ..model.notes import Note
from ..model.settings import Paused
from ..plumbing.guard import guarded
from ..telemetry import otlp
from . import providers
from .errors import describe_error
from .span import AttemptSpan
from .statements import summarise
from .values import Reader

log = logging.getLogger(__name__)


class Recording:
    def __init__(self, ti: Any) -> None:
        self.ti = ti
        self.pid = os.getpid()
        self.id, self.trace = hooks.identify(ti)
        self.facts: dict[str, Any] = {}
        self.cleanup = ExitStack()
        self._began = time.monotonic()
        self._cpu_before = _usage()[0]
        self._collected_before = lineage.counts()
        sampled = bool(self.trace.sampled)
        if self.trace.sampled is None:
            with suppress(Paused):
                sampled = otlp.is_sampled(self.trace.trace_id)
        trace_id, span_id = int(self.trace.trace_id, 16), int(ids.span_id(self.id), 16)
        self.span = AttemptSpan(SpanContext(trace_id, span_id, False, TraceFlags(int(sampled))))

    def observed(self) -> dict[str, Any]:
        cpu_sec, peak_rss_mb = _usage()
        reader = Reader()
        collected = lineage.since(self._collected_before) or lineage.UNKNOWN
        statements, written = summarise(collected.statements)
        assets = operators.assets(self.ti.task, collected.inputs, collected.outputs)
        details: dict[str, Any] = {
            name: reader.call(partial(operators.asset_names, listed), list[str]())
            for name, listed in assets.items()
        }
        details |= {"query_ids": operators.query_ids(self.ti.task), "facts": self.facts}
        details = reader.data({name: part for name, part in details.items() if part})
        if statements:
            details["statements"] = statements
        if collected.is_full:
            details["cut"] = ["statements"]
        # A poke's note replaces the one before, and with it that one's count.
        is_lost = written and hooks.state_of(self.ti) == "up_for_reschedule"
        is_known = not (None in written or collected.is_full or is_lost)
        return {
            "wall_sec": round(time.monotonic() - self._began, 3),
            "made_at": time.time(),
            "cpu_sec": round(cpu_sec - self._cpu_before, 3),
            "peak_rss_mb": round(peak_rss_mb, 1),
            "details": details,
            "rows": sum(filter(None, written)) if written and is_known else None,
            "has_uncounted_rows": not is_known,
            "span": self.span.collected(reader),
        }


current: Recording | None = None


def is_current(ti: Any) -> bool:
    return current is not None and hooks.key_of_task(current.ti) == hooks.key_of_task(ti)


def begin(ti: Any) -> None:
    global current
    if current:  # `airflow dags test` runs every attempt in one process
        current.cleanup.close()
    _restore_failure_mail(ti)
    current = Recording(ti)
    current.cleanup.enter_context(handover.holding_the_line())
    if not config.settings().why_not_recording:
        current.cleanup.enter_context(providers.serving(current.span, ti.dag_id, ti.task_id))


def end(ti: Any, error: BaseException | str | None) -> None:
    global current
    if not current:  # a template error comes before the start hook
        _restore_failure_mail(ti)
    recording, current = current or Recording(ti), None
    with recording.cleanup:
        handover.mend_the_line()
        task, state = getattr(ti, "task", None), hooks.state_of(ti)
        is_final_failure = state == "failed"
        ours_to_mail = None
        if is_final_failure and operators.is_muted(task):
            ours_to_mail = operators.recipients_now(task)
        # Whoever is not ours to mail hears from Airflow, unless we have never met this version.
        recipients = (ours_to_mail or ()) if is_final_failure and config.AIRFLOW.is_tested else None
        known = describe_error(error, task) | recording.observed()
        note = Note("end", state=state, recipients=recipients, **known)
        if _hand_over(ti, note) and ours_to_mail:
            _mute_unless_mail_is_stuck(ti)
        # Last, so that the supervisor stores this line while we exit.
        log.info("Audited as attempt %s in trace %s", recording.id, recording.trace.trace_id)


def pause() -> None:
    """The process is leaving with no end hook: it defers, reschedules or, up to 3.0, skips."""
    global current
    if current is None or current.pid != os.getpid():
        return
    state = hooks.state_of(current.ti)
    if state == "skipped":
        end(current.ti, None)
        return
    recording, current = current, None
    with recording.cleanup:
        note = Note("pause", **recording.observed())
        routine = {"inlets", "outlets", *["statements"] * (state == "up_for_reschedule")}
        news = note.span or note.has_uncounted_rows or note.details.keys() - routine
        if news and state in ("deferred", "awaiting_input", "up_for_reschedule"):
            _hand_over(recording.ti, note)


@guarded
def _restore_failure_mail(ti: Any) -> None:
    """Task code and callbacks find the flag as the DAG set it, and may change it.

    It goes off again only once the failure is in our hands. So any fault of ours fails open.
    """
    operators.restore_failure_mail(getattr(ti, "task", None))


def _mute_unless_mail_is_stuck(ti: Any) -> None:
    """Airflow sends its own mail just after this hook."""
    if heartbeat.mail_is_working(ti.dag_id):
        operators.stop_failure_mail(ti.task)
    else:
        log.warning("No audit courier is able to mail, so Airflow's own failure mail is sent")


def _hand_over(ti: Any, note: Note) -> bool:
    try:
        if not config.AIRFLOW.has_task_sdk:
            from ..journal import inbox

            if hooks.runs_in_a_command(ti):  # no courier may have run here yet
                from ..journal import migrate

                migrate.upgrade()
            place = (ti.dag_id, ti.run_id, hooks.key_of_task(ti))
            inbox.put([(*place, note)])
            if hooks.state_of(ti) == "up_for_reschedule":
                inbox.drop_repeats(*place)
        else:
            handover.push(ti, note)
    except Exception as error:  # expected when the attempt was cleared or its run deleted
        log.warning("The audit row will lack this attempt's details: %s", type(error).__name__)
        return False
    return True


def _usage() -> tuple[float, float]:
    """CPU seconds of this process and its children, and the peak MiB of the largest."""
    both = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    peak = max(usage.ru_maxrss for usage in both) / (2**20 if sys.platform == "darwin" else 2**10)
    return sum(usage.ru_utime + usage.ru_stime for usage in both), peak
