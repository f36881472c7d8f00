"""Events about attempts: START if it ran, one END, and an OVERRIDE for each later change."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from ..model.events import END, OVERRIDE, START, Event, seconds_between
from ..model.notes import Note
from ..model.snapshots import Action, Attempt, RunView
from . import blame, marks
from .cases import Case, match
from .ledger import HINT_PATIENCE, Ledger
from .lineage import Lineage


class Attempts:
    def __init__(self, view: RunView, ledger: Ledger) -> None:
        self._view = view
        self._ledger = ledger
        self.cases = list(match(view, ledger))
        self.waiting: list[Attempt] = []
        self.unexplained: list[Attempt] = []  # those that wait for their logs to be read
        self._lineage = Lineage(view, ledger, self.cases)

    def reconcile(self) -> None:
        for case in self.cases:
            if case.ran and case.id not in self._ledger.attempts and not self._is_pruned(case):
                self._start(case)
        ended = (case for case in self.cases if case.attempt.outcome)
        for case in sorted(ended, key=lambda case: case.ended_at):
            entry = self._ledger.attempts.get(case.id)
            if entry.is_open if entry else not self._is_pruned(case):
                as_it_ended = marks.attempt_before(self._view, case)
                if self._must_wait(as_it_ended):
                    self.waiting.append(as_it_ended.attempt)
                    continue
                self._end(as_it_ended)
            self._override(case)

    def _is_pruned(self, case: Case) -> bool:
        return bool(case.attempt.outcome) and self._ledger.was_pruned(case.ended_at)

    def _must_wait(self, case: Case) -> bool:
        """An END is sealed when a hook has spoken, or when none can any more and the log has."""
        if self._ledger.terms.backfill or case.note("end"):
            return False
        if not case.note("hint") and self._hook_may_speak(case):
            return True
        entry = self._ledger.attempts.get(case.id)
        started_at = entry.first.started_at if entry else None
        if needs_log := blame.needs_log(self._view, case, started_at):
            self.unexplained.append(case.attempt)
        return needs_log

    def _hook_may_speak(self, case: Case) -> bool:
        attempt, now = case.attempt, self._ledger.terms.now
        if case.ran and attempt.handover_due and not blame.was_cut_short(self._view, attempt):
            return now < attempt.handover_due
        return attempt.outcome == "failed" and now < attempt.changed_at + HINT_PATIENCE

    def _start(self, case: Case) -> None:
        blank, previous = self._blank(case), case.previous
        assert blank.started_at
        since = (previous.attempt.started_at or previous.attempt.ended_at) if previous else None
        clear = blame.clear_between(self._view, case.attempt, since, blank.started_at)
        hooked, actor = bool(case.note("end")), clear.actor if clear else None
        self._ledger.add(blank, START, "RUNNING", blank.started_at, hooked=hooked, actor=actor)

    def _end(self, case: Case) -> None:
        attempt, entry = case.attempt, self._ledger.attempts.get(case.id)
        assert attempt.outcome
        base = entry.first if entry else self._blank(case)
        verdict = blame.of_attempt(self._view, case, base.started_at)
        will_retry = blame.will_retry(self._view, case)
        context = self._addressing(case, attempt.outcome, final=not will_retry)
        context |= self._lineage.place(case, base)
        own = case.note("end") or case.note("log")
        if own and own.traceback and own.error_type == verdict.error_type:
            context |= {"traceback": own.traceback, "site": own.error_site}
        if own and own.recipients is not None and "recipients" in context and not verdict.actor:
            context["recipients"] = own.recipients
        handovers = [note for note in case.notes if note.is_hand_over]
        if spans := [note.span for note in handovers if note.span]:
            context["span"] = spans
        self._ledger.add(
            base,
            END,
            attempt.outcome.upper(),
            case.ended_at,
            hooked=bool(handovers or case.note("hint")),
            ended_at=case.ended_at,
            will_retry=will_retry,
            hostname=attempt.hostname if case.ran else None,
            cpu_sec=sum(note.cpu_sec or 0 for note in handovers) if handovers else None,
            peak_rss_mb=max((note.peak_rss_mb or 0 for note in handovers), default=None),
            details=_merged_details(handovers),
            context=context,
            **verdict._asdict(),
        )

    def _override(self, case: Case) -> None:
        attempt, entry = case.attempt, self._ledger.attempts.get(case.id)
        if entry:
            for logged in marks.not_yet_in(entry, marks.on_attempt(self._view, case)):
                self._change(case, str(logged.state), logged.at, logged)
        state = attempt.state_now
        if not state or (entry and entry.shows(state)):
            return
        mark = blame.mark_of(self._view, attempt, state)
        # If its END was pruned, only a mark since then shows that the state has changed.
        if entry or (mark and not self._ledger.was_pruned(mark.at)):
            self._change(case, state, attempt.changed_at, mark)

    def _change(self, case: Case, state: str, at: datetime, mark: Action | None) -> None:
        entry = self._ledger.attempts.get(case.id)
        self._ledger.add(
            entry.last if entry else replace(self._blank(case), ended_at=case.ended_at),
            OVERRIDE,
            state.upper(),
            at,
            hooked=bool(case.note("hint")),
            will_retry=False if state == "failed" else None,
            context=self._addressing(case, state, final=True),
            **blame.of_change(case, mark, state)._asdict(),
        )

    def _blank(self, case: Case) -> Event:
        attempt, run = case.attempt, self._view.run
        started_at = attempt.started_at if case.ran else None
        if started_at:
            started_at = min(started_at, self._view.first_pokes().get(attempt.note_key, started_at))
        root = self._root(attempt, started_at)
        return self._ledger.blank(
            run,
            case.id,
            task_id=attempt.task_id,
            map_index=attempt.map_index,
            try_number=attempt.try_number,
            airflow_id=attempt.airflow_id,
            started_at=started_at,
            queued_sec=seconds_between(attempt.queued_at, started_at),
            run_delay_sec=seconds_between(root.started_at if root else run.started_at, started_at),
            operator=attempt.operator,
            hostname=attempt.hostname if case.ran else None,
            pool=attempt.pool,
            queue=attempt.queue,
            trace_id=root.trace_id if root else run.trace.trace_id,
            span_id=case.span_id if case.ran else None,
        )

    def _root(self, attempt: Attempt, started_at: datetime | None) -> Event | None:
        """The pass whose trace the task's process joined or, if we never saw it, the nearest."""
        roots = [entry.first for entry in self._ledger.passes.values()]
        carried = [r for r in roots if attempt.trace and r.trace_id == attempt.trace.trace_id]
        begun = [r for r in roots if started_at is None or r.event_time <= started_at]
        return (carried or begun or roots[:1])[-1] if roots else None

    def _addressing(self, case: Case, state: str, *, final: bool) -> dict[str, Any]:
        """What mail and links need."""
        attempt = case.attempt
        context: dict[str, Any] = {"region": attempt.region} if attempt.region else {}
        if state == "failed" and final:
            recipients = self._view.shape(attempt.dag_version).recipients
            context["recipients"] = recipients.get(attempt.task_id, ())
        elif state == "upstream_failed":
            context["blocked_by"] = self._lineage.blockers(case)
        return context


def close_deleted(ledger: Ledger, still_there: Collection[str]) -> None:
    """A START never stays open, not even when Airflow has forgotten the attempt."""
    for attempt_id, entry in list(ledger.attempts.items()):
        if entry.is_open and attempt_id not in still_there:
            ledger.add(
                entry.first,
                END,
                "REMOVED",
                ledger.terms.now,
                hooked=False,
                ended_at=ledger.terms.now,
                error_type="Deleted",
                error_message="Deleted from Airflow before it ended",
                context={"parent": ledger.root_span(entry.first.trace_id)},
            )


def _merged_details(notes: Sequence[Note]) -> dict[str, Any] | None:
    """An attempt that deferred hands over once from each process."""
    merged: dict[str, Any] = {}
    for note in notes:
        for name, value in note.details.items():
            earlier = merged.get(name)
            if isinstance(earlier, list) and isinstance(value, list):
                value = earlier + [item for item in value if item not in earlier]
            elif isinstance(earlier, dict) and isinstance(value, dict):
                value = earlier | value
            merged[name] = value
    return merged or None
