"""Events about attempts: START if it ran, one END, and an OVERRIDE for each later change."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from .. import ids
from ..events import END, OVERRIDE, START, Event, seconds_between
from ..facts import Action, Attempt, RunView
from ..notes import Note
from . import blame
from .ledger import HINT_PATIENCE, Ledger
from .lineage import MAX_LINKS, Lineage, Ran, nearest_ancestors


@dataclass(slots=True)
class Case:
    """An attempt as Airflow has it, beside what the journal and the hooks know of it."""

    attempt: Attempt
    id: str
    notes: Sequence[Note]
    previous: "Case | None"
    ran: bool = False

    def note(self, kind: str) -> Note | None:
        return next((note for note in reversed(self.notes) if note.kind == kind), None)

    @property
    def ended_at(self) -> datetime:
        # Up to Airflow 3.3, a try that never ran can show the end of the one before.
        attempt = self.attempt
        own = attempt.ended_at and attempt.ended_at >= (attempt.queued_at or attempt.ended_at)
        return attempt.ended_at if attempt.ended_at and (own or self.ran) else attempt.changed_at


class Attempts:
    def __init__(self, view: RunView, ledger: Ledger) -> None:
        self._view = view
        self._ledger = ledger
        self.cases = list(self._match())
        self.waiting: list[Attempt] = []

    def reconcile(self) -> None:
        for case in self.cases:
            if case.ran and case.id not in self._ledger.attempts and not self._is_pruned(case):
                self._start(case)
        ended = (case for case in self.cases if case.attempt.outcome)
        for case in sorted(ended, key=lambda case: case.ended_at):
            entry = self._ledger.attempts.get(case.id)
            if entry.is_open if entry else not self._is_pruned(case):
                if self._must_wait(case):
                    self.waiting.append(case.attempt)
                    continue
                self._end(case)
            self._override(case)

    def _match(self) -> Iterator[Case]:
        ref, entries = self._view.run.ref, self._ledger.attempts
        by_try = {
            (e.first.task_id, e.first.map_index, e.first.try_number): e for e in entries.values()
        }
        by_id = {
            (e.first.airflow_id, e.first.try_number, e.first.map_index): e for e in entries.values()
        }
        latest: dict[object, Case] = {}
        earlier_starts = defaultdict(set)
        for attempt in self._view.attempts:
            place = (attempt.task_id, attempt.map_index, attempt.try_number)
            entry = by_try.get(place)
            # Without an id on both sides (Airflow 2, or an upgrade from it) the place decides.
            if entry and entry.first.airflow_id and attempt.airflow_id:
                entry = by_id.get((attempt.airflow_id, attempt.try_number, attempt.map_index))
            deployment, row_id = (
                self._ledger.terms.settings.deployment,
                attempt.airflow_id or ref.id,
            )
            position = (attempt.task_id, attempt.map_index, attempt.region)
            case = Case(
                attempt,
                entry.first.attempt_id
                if entry
                else ids.attempt_id(deployment, *ref[1:], *place, row_id),
                self._view.notes.get(attempt.note_key, ()),
                latest.get(position),
            )
            own_process = attempt.had_process and attempt.started_at not in earlier_starts[position]
            case.ran = bool(entry.start) if entry else attempt.active or own_process
            earlier_starts[position] |= {attempt.started_at, entry and entry.first.started_at}
            latest[position] = case
            yield case

    def _is_pruned(self, case: Case) -> bool:
        return bool(case.attempt.outcome) and self._ledger.was_pruned(case.ended_at)

    def _must_wait(self, case: Case) -> bool:
        attempt, terms = case.attempt, self._ledger.terms
        if terms.backfill or case.note("end") or case.note("hint"):
            return False
        if case.ran and attempt.handover_due and not self._timed_out(case):
            return terms.now < attempt.handover_due
        return attempt.outcome == "failed" and terms.now < attempt.changed_at + HINT_PATIENCE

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
            span_id=ids.span_id(case.id) if case.ran else None,
        )

    def _root(self, attempt: Attempt, started_at: datetime | None) -> Event | None:
        """The pass whose trace the task's process joined or, if we never saw it, the nearest."""
        roots = [entry.first for entry in self._ledger.passes.values()]
        carried = [r for r in roots if attempt.trace and r.trace_id == attempt.trace.trace_id]
        begun = [r for r in roots if started_at is None or r.event_time <= started_at]
        return (carried or begun or roots[:1])[-1] if roots else None

    def _start(self, case: Case) -> None:
        blank, previous = self._blank(case), case.previous
        assert blank.started_at
        since = previous and (previous.attempt.started_at or previous.attempt.ended_at)
        clear = since and blame.clear_between(self._view, case.attempt, since, blank.started_at)
        actor = clear.actor if clear else None
        self._ledger.add(
            blank, START, "RUNNING", blank.started_at, hooked=bool(case.note("end")), actor=actor
        )

    def _end(self, case: Case) -> None:
        attempt, entry = case.attempt, self._ledger.attempts.get(case.id)
        assert attempt.outcome
        base = entry.first if entry else self._blank(case)
        handovers = [note for note in case.notes if note.kind != "hint"]
        fields = self._verdict(case, base)
        context = self._addressing(case, attempt.outcome, fields["will_retry"]) | self._placing(
            case, base
        )
        if (own := case.note("end")) and own.error_type and own.error_type == fields["error_type"]:
            context |= {"traceback": own.traceback, "site": own.error_site}
        if spans := [note.span for note in handovers if note.span]:
            context["span"] = spans
        cpu = [note.cpu_sec for note in handovers if note.cpu_sec is not None]
        self._ledger.add(
            base,
            END,
            attempt.outcome.upper(),
            case.ended_at,
            hooked=bool(case.notes),
            ended_at=case.ended_at,
            hostname=attempt.hostname if case.ran else None,
            cpu_sec=sum(cpu) if cpu else None,
            peak_rss_mb=max((note.peak_rss_mb or 0 for note in handovers), default=None),
            details=_merged_details(handovers),
            context=context,
            **fields,
        )

    def _verdict(self, case: Case, base: Event) -> dict[str, Any]:
        """Why it ended, who ended it, and whether Airflow will try again."""
        attempt, view, own = case.attempt, self._view, case.note("end")
        assert attempt.outcome
        failed = attempt.outcome == "failed"
        will_retry = attempt.retrying if failed else None
        if will_retry and not attempt.tries_left:  # a final failure, if it was cleared afterwards
            will_retry = not blame.clear_between(view, attempt, case.ended_at, None)
        action = None
        error: tuple[str | None, str | None] = (None, None)
        if own and failed == bool(own.error_message or own.error_type):
            error = (own.error_type or "TaskFailed", own.error_message) if failed else error
        elif action := blame.mark_of(view, attempt, attempt.outcome):
            error = blame.marked_failed(action.actor) if failed else error
        elif failed and attempt.retrying and (action := self._interruption(case, base)):
            error, will_retry = ("Cleared", f"Cleared by {action.actor} before it ended"), True
        elif failed and own:
            error = ("TaskFailed", "The operator failed without an exception")
        elif failed:
            error = blame.silent_failure(view, attempt, case.note("hint"), ran=case.ran)
        elif case.ran and self._timed_out(case):
            error = blame.RUN_TIMED_OUT
        return {
            "error_type": error[0],
            "error_message": error[1],
            "actor": action and action.actor,
            "will_retry": will_retry,
        }

    def _interruption(self, case: Case, base: Event) -> Action | None:
        since = base.started_at or case.attempt.queued_at
        return blame.clear_between(self._view, case.attempt, since, case.ended_at)

    def _timed_out(self, case: Case) -> bool:
        run = self._view.run
        cut_short = run.ended_at and case.attempt.changed_at >= run.ended_at
        return (
            case.attempt.outcome == "skipped"
            and bool(cut_short)
            and blame.timed_out(self._view, run)
        )

    def _override(self, case: Case) -> None:
        attempt, entry = case.attempt, self._ledger.attempts.get(case.id)
        state = attempt.remarked or (attempt.outcome if attempt.current else None)
        if state is None or (attempt.retrying and not attempt.remarked):
            return
        if entry:
            if entry.last.status == state.upper() and not entry.last.will_retry:
                return
        elif self._ledger.was_pruned(attempt.changed_at) or not blame.mark_of(
            self._view, attempt, state
        ):
            return  # its END was pruned, so only a mark shows that the state has changed
        mark = blame.mark_of(self._view, attempt, state)
        error = blame.marked_failed(mark and mark.actor) if state == "failed" else (None, None)
        self._ledger.add(
            entry.last if entry else self._blank(case),
            OVERRIDE,
            state.upper(),
            attempt.changed_at,
            hooked=bool(case.note("hint")),
            will_retry=False if state == "failed" else None,
            actor=mark and mark.actor,
            error_type=error[0],
            error_message=error[1],
            context=self._addressing(case, state, will_retry=False),
        )

    def _addressing(self, case: Case, state: str, will_retry: bool | None) -> dict[str, Any]:
        """What mail and links need."""
        attempt = case.attempt
        context: dict[str, Any] = {"region": attempt.region} if attempt.region else {}
        if state == "failed" and not will_retry:
            shape = self._view.shape(attempt.dag_version)
            context["recipients"] = shape.recipients.get(attempt.task_id, ())
        elif state == "upstream_failed":
            shape, failed = self._view.shape(attempt.dag_version), self._failed_tasks
            context["blocked_by"] = sorted(
                nearest_ancestors(shape, attempt.task_id, failed.__contains__)
            )
        return context

    def _placing(self, case: Case, base: Event) -> dict[str, Any]:
        """Where its span goes. It gets none unless it has a root that will be sent."""
        roots = {
            entry.first.trace_id: entry.first.span_id for entry in self._ledger.passes.values()
        }
        if not (base.started_at and base.trace_id and base.task_id and base.trace_id in roots):
            return {}
        shape = self._view.shape(case.attempt.dag_version)
        upstream = self._lineage.upstream_spans(shape, base.task_id, base.trace_id, base.started_at)
        critical = upstream[0] if upstream else None
        hangs_upstream = upstream and self._ledger.terms.settings.trace_parent == "upstream"
        parent = upstream.pop(0) if hangs_upstream else roots[base.trace_id]
        links = [[base.trace_id, span_id] for span_id in upstream]
        if case.previous and (retried := self._sent_start(case.previous)):
            links.insert(0, [retried.trace_id or "", retried.span_id or ""])
        sampled = (case.attempt.trace or self._view.run.trace).sampled
        return {"parent": parent, "after": critical, "links": links[:MAX_LINKS], "sampled": sampled}

    def _sent_start(self, case: Case) -> Event | None:
        entry, terms = self._ledger.attempts.get(case.id), self._ledger.terms
        if not (entry and case.attempt.outcome) or case.ended_at < terms.watching_since:
            return None
        return entry.start

    @cached_property
    def _lineage(self) -> Lineage:
        return Lineage(
            Ran(case.ended_at, start.span_id or "", start.trace_id or "", case.attempt.task_id)
            for case in self.cases
            if not case.attempt.retrying and (start := self._sent_start(case))
        )

    @cached_property
    def _failed_tasks(self) -> set[str]:
        attempts = self._view.attempts
        return {
            a.task_id for a in attempts if (a.remarked or (a.current and a.outcome)) == "failed"
        }


def close_deleted(ledger: Ledger, still_there: set[str]) -> None:
    """A START never stays open, not even when Airflow has forgotten the attempt."""
    roots = {entry.first.trace_id: entry.first.span_id for entry in ledger.passes.values()}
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
                context={"parent": roots.get(entry.first.trace_id)},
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
