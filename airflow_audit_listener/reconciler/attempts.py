"""Events about attempts: START if it ran, one END, and an OVERRIDE for each later change."""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime

from ..model.events import END, OVERRIDE, START, Event, seconds_between
from ..model.snapshots import Action, Attempt, RunView
from ..model.stored import Context
from . import blame, handovers, marks, provenance
from .ancestry import Ancestors, Ancestry
from .draft import HINT_PATIENCE, Draft
from .matches import Match, match_attempts


class AttemptEvents:
    def __init__(self, view: RunView, draft: Draft) -> None:
        self._view = view
        self._draft = draft
        self.matches = list(match_attempts(view, draft))
        self.waiting: list[Attempt] = []
        self.unexplained: list[Attempt] = []  # those that wait for their logs to be read

    def reconcile(self, ancestors: Ancestors) -> None:
        for match in self.matches:
            was_pruned = match.attempt.outcome and self._draft.was_pruned(match.ended_at)
            if match.ran and match.id not in self._draft.attempts and not was_pruned:
                self._start(match)
        self._ancestry = Ancestry(self._view, self._draft, self.matches, ancestors)
        ended = (match for match in self.matches if match.attempt.outcome)
        for match in sorted(ended, key=lambda match: match.ended_at):
            if self._draft.lacks_end(self._draft.attempts.get(match.id), match.ended_at):
                as_it_ended = marks.attempt_before(self._view, match)
                if self._must_wait(as_it_ended):
                    self.waiting.append(as_it_ended.attempt)
                    continue
                self._end(as_it_ended)
            self._override(match)

    def _must_wait(self, match: Match) -> bool:
        """An END is sealed when a hook has spoken, or when none can any more and the log has."""
        if self._view.is_partial and match.attempt.changed_at > self._draft.look.now:
            return True  # its upstream may also have ended since the seats were chosen
        if self._draft.look.backfill or (match.note("end") and not match.hides_its_cause):
            return False
        if not (match.note("end") or match.note("hint")) and self._hook_may_speak(match):
            return True
        entry = self._draft.attempts.get(match.id)
        started_at = entry.first.started_at if entry else None
        if needs_log := blame.needs_log(self._view, match, started_at):
            self.unexplained.append(match.attempt)
        return needs_log

    def _hook_may_speak(self, match: Match) -> bool:
        attempt, now = match.attempt, self._draft.look.now
        if match.ran and attempt.handover_due and not blame.was_cut_short(self._view, attempt):
            return now < attempt.handover_due
        was_marked = attempt.outcome == "success" and not attempt.try_number
        return (
            attempt.outcome == "failed" or was_marked
        ) and now < attempt.changed_at + HINT_PATIENCE

    def _start(self, match: Match) -> None:
        blank, previous = self._blank(match), match.previous
        assert blank.started_at
        since = (previous.attempt.started_at or previous.attempt.ended_at) if previous else None
        clear = blame.clear_between(self._view, match.attempt, since, blank.started_at)
        hooked, actor = bool(match.note("end")), clear.actor if clear else None
        own = {"actor": actor, "context": _region(match.attempt)}
        self._draft.add(blank, START, "RUNNING", blank.started_at, hooked=hooked, **own)

    def _end(self, match: Match) -> None:
        attempt, entry = match.attempt, self._draft.attempts.get(match.id)
        assert attempt.outcome
        base = entry.first if entry else self._blank(match)
        verdict = blame.of_attempt(self._view, match, base.started_at)
        will_retry = blame.will_retry(self._view, match)
        context = self._addressing(match, attempt.outcome, match.ended_at, final=not will_retry)
        context |= self._ancestry.parents(match, base)
        own = match.account
        if own and own.traceback and own.error_type == verdict.error_type:
            context |= {"traceback": own.traceback, "site": own.error_site}
        if own and own.recipients is not None and "recipients" in context and not verdict.actor:
            context["recipients"] = own.recipients
        handed_over = [note for note in match.notes if note.is_handover]
        if spans := [note.span for note in handed_over if note.span]:
            context["span"] = spans
        self._draft.add(
            base,
            END,
            attempt.outcome.upper(),
            match.ended_at,
            hooked=bool(handed_over or match.note("hint")),
            ended_at=match.ended_at,
            will_retry=will_retry,
            hostname=attempt.hostname if match.ran else None,
            context=context,
            **handovers.columns(handed_over, succeeded=attempt.outcome == "success"),
            **verdict._asdict(),
        )

    def _override(self, match: Match) -> None:
        attempt, entry = match.attempt, self._draft.attempts.get(match.id)
        if entry:
            for logged in marks.not_yet_in(entry, marks.on_attempt(self._view, match)):
                self._change(match, str(logged.state), logged.at, logged)
        state = attempt.state_now
        if not state or (entry and entry.shows(state)):
            return
        mark = blame.mark_of(self._view, attempt, state) or blame.unlogged_mark(match, state)
        look = self._draft.look
        if not (mark or look.backfill) and look.now < attempt.changed_at + HINT_PATIENCE:
            self.waiting.append(attempt)
        elif self._draft.can_tell_change(entry, mark):
            self._change(match, state, attempt.changed_at, mark)

    def _change(self, match: Match, state: str, at: datetime, mark: Action | None) -> None:
        entry = self._draft.attempts.get(match.id)
        self._draft.add(
            entry.last if entry else replace(self._blank(match), ended_at=match.ended_at),
            OVERRIDE,
            state.upper(),
            at,
            hooked=bool(match.note("hint")),
            will_retry=False if state == "failed" else None,
            context=self._addressing(match, state, at, final=True),
            **blame.of_change(match, mark, state)._asdict(),
        )

    def _blank(self, match: Match) -> Event:
        attempt, run = match.attempt, self._view.run
        started_at = attempt.started_at if match.ran else None
        if started_at:
            started_at = min(started_at, self._view.first_pokes().get(attempt.note_key, started_at))
        root = self._root(attempt, started_at)
        return self._draft.blank(
            run,
            match.id,
            task_id=attempt.task_id,
            map_index=attempt.map_index,
            try_number=attempt.try_number,
            airflow_id=attempt.airflow_id,
            started_at=started_at,
            queued_sec=seconds_between(attempt.queued_at, started_at),
            run_delay_sec=seconds_between(root.started_at if root else run.started_at, started_at),
            operator=attempt.operator,
            hostname=attempt.hostname if match.ran else None,
            pool=attempt.pool,
            queue=attempt.queue,
            trace_id=root.trace_id if root else run.trace.trace_id,
            span_id=match.span_id if match.ran else None,
            **provenance.of_attempt(self._view, match, root),
        )

    def _root(self, attempt: Attempt, started_at: datetime | None) -> Event | None:
        """The pass whose trace the task's process joined or, if we never saw it, the nearest."""
        roots = [entry.first for entry in self._draft.passes.values()]
        carried = [r for r in roots if attempt.trace and r.trace_id == attempt.trace.trace_id]
        begun = [r for r in roots if started_at is None or r.event_time <= started_at]
        return (carried or begun or roots[:1])[-1] if roots else None

    def _addressing(self, match: Match, state: str, at: datetime, *, final: bool) -> Context:
        """What notices and links need."""
        attempt = match.attempt
        context = _region(attempt)
        if state == "failed" and final:
            dag, task = self._view.dag(attempt.dag_version_id), attempt.task_id
            context["recipients"] = dag.recipients.get(task, ())
            context |= {"owners": {task: dag.owners.get(task, "")}, "tags": dag.tags}
            context["by_hand"] = blame.is_by_hand(self._view, at)
        elif state == "upstream_failed":
            context["blocked_by"] = self._ancestry.blockers(match)
        return context


def _region(attempt: Attempt) -> Context:
    return {"region": attempt.region} if attempt.region else {}


def close_deleted(draft: Draft, still_there: Collection[str]) -> None:
    """A START never stays open, not even when Airflow has forgotten the attempt."""
    for attempt_id, entry in list(draft.attempts.items()):
        if entry.is_open and attempt_id not in still_there:
            draft.add(
                entry.first,
                END,
                "REMOVED",
                draft.look.now,
                hooked=False,
                ended_at=draft.look.now,
                error_type="Deleted",
                error_message="Deleted from Airflow before it ended",
                context=Context(parent=draft.root_span(entry.first.trace_id)),
            )
