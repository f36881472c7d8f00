"""One look: read the scene, let each kind judge it, and store it all together."""

from datetime import timedelta

from sqlalchemy.engine import Connection

from .. import journal
from ..host.database import engine
from ..host.tables import schedules
from ..journal import lease
from ..model.events import now
from ..model.incidents import UNWATCHED
from ..model.routes import BROKEN, MISSED, OVERDUE, VOLUME, WATCHED, WINDOW
from ..model.settings import Settings
from ..plumbing.batching import grouped
from . import volume, window
from .broken import Broken
from .docket import Docket
from .missed import Missed
from .overdue import Overdue
from .roster import Roster
from .scene import Scene

_JUST_NOW = timedelta(minutes=1)
_GIVE_UP = timedelta(days=40)  # on a gap that nobody fills, or a task that reports no more rows


class Watcher:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        with engine().connect() as db:
            self._roster = Roster(db)
        self._looks = {
            BROKEN: Broken().look,
            MISSED: Missed().look,
            OVERDUE: Overdue().look,
            WINDOW: window.look,
        }
        self._is_first = True  # with these settings
        self.is_behind = False

    def look(self, term: lease.Term | None) -> bool:
        """Returns whether an incident has changed."""
        kinds = self._settings.watch
        with engine().connect() as db:
            scene = self._read(db)
            docket, loads = Docket(scene, self._roster.audience), volume.unjudged(scene)
            for incident in docket.open_of(*WATCHED):
                is_old = (
                    incident.kind in (VOLUME, WINDOW) and incident.last_seen < scene.now - _GIVE_UP
                )
                if is_old or incident.kind not in kinds:
                    docket.resolve(incident, UNWATCHED)
            if self._is_first:
                docket.tell_newcomers()
            for kind in kinds:
                if kind == VOLUME:
                    volume.look(scene, docket, loads)
                else:
                    self._looks[kind](scene, docket)
        self._is_first, self.is_behind = False, len(loads) == volume.AT_ONCE
        with lease.writing(term, watched_at=scene.now, watched_seq=scene.new_seqs.stop) as db:
            self._roster.save(db)
            volume.mark_judged(db, loads)
            return docket.save(db)

    def _read(self, db: Connection) -> Scene:
        settings, state, at, next_seq = self._settings, lease.read(db), now(), journal.head(db) + 1
        found = schedules.listed(db) if settings.watch else []
        listed = {dag.dag_id: dag for dag in found if settings.audits(dag.dag_id)}
        last_look = max(state.watched_at or state.watching_since, at - _JUST_NOW)
        self._roster.update(listed, last_look, at)
        self._roster.copy_audiences(db)
        unfinished = grouped(schedules.unfinished(db), lambda run: run.ref.dag_id)
        seqs = range(state.watched_seq or next_seq, next_seq)
        return Scene(
            db, at, settings, listed, self._roster.dags, unfinished, schedules.scheduling(db), seqs
        )
