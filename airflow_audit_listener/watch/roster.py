"""Remembers what Airflow does not: since when each DAG has been steady, or broken."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from sqlalchemy import delete
from sqlalchemy.engine import Connection

from ..host.config import AIRFLOW
from ..host.tables import dags
from ..journal import records, schema
from ..model.stored import Audience
from ..model.watched import Listed, Watched
from ..plumbing.batching import BOUND_VALUES, batches

_AUDIENCES_AT_ONCE = 50


class Roster:
    def __init__(self, db: Connection) -> None:
        self.dags = {one.id: one for one in records.read(db, Watched)}
        self._changed: dict[str, Watched] = {}
        self._gone: set[str] = set()

    def update(self, listed: Mapping[str, Listed], last_look: datetime, now: datetime) -> None:
        self._gone = self.dags.keys() - listed.keys()
        for dag_id in self._gone:
            del self.dags[dag_id]
        for dag_id, dag in listed.items():
            if not (known := self.dags.get(dag_id)):
                if dag.is_broken:
                    continue
                known = self._change(Watched(id=dag_id, schedule="", watched_since=last_look))
            steady = broken = None
            if not dag.is_paused and dag.is_broken:
                broken = known.broken_since or (known.steady_since and now)
            elif not dag.is_paused:
                steady = (
                    known.steady_since if known.schedule == dag.schedule else None
                ) or last_look
            state = (dag.schedule, steady, broken)
            if state != (known.schedule, known.steady_since, known.broken_since):
                self._change(
                    replace(known, schedule=dag.schedule, steady_since=steady, broken_since=broken)
                )

    def copy_audiences(self, db: Connection) -> None:
        """Those that were copied longest ago come first, since some DAGs change at every parse."""
        if not AIRFLOW.forgets_broken_dags:
            return
        stored_at = dags.stored_at(db, self.dags)
        stale = [
            (one.audience_at.timestamp() if one.audience_at else 0, dag_id)
            for dag_id, one in self.dags.items()
            if stored_at.get(dag_id) not in (None, one.audience_at)
        ]
        for _, dag_id in sorted(stale)[:_AUDIENCES_AT_ONCE]:
            audience = self.audience(dag_id)
            self._change(
                replace(self.dags[dag_id], audience=audience, audience_at=stored_at[dag_id])
            )

    def audience(self, dag_id: str) -> Audience:
        dag, known = dags.read(dag_id, None), self.dags.get(dag_id)
        if known and known.audience and not dag.owners:
            return known.audience
        return Audience(tags=dag.tags, owners=dag.owners, recipients=dag.recipients)

    def save(self, db: Connection) -> None:
        records.save(db, list(self._changed.values()))
        for some in batches(self._gone, BOUND_VALUES):
            db.execute(delete(schema.watched).where(schema.watched.c.id.in_(some)))
        self._changed = {}

    def _change(self, one: Watched) -> Watched:
        self.dags[one.id] = self._changed[one.id] = one
        return one
