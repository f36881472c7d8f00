"""Incidents change, and Snowflake only gains rows. So a flush adds a row for each that did."""

from collections.abc import Sequence

from ...host.database import engine
from ...journal import lease, records, schema
from ...model import ids
from ...model.incidents import Incident
from .tables import Table


def unarchived(limit: int) -> list[Incident]:
    with engine().connect() as db:
        return records.read(db, Incident, ~schema.incident.c.is_archived, limit=limit)


def row(incident: Incident, table: Table) -> dict[str, object]:
    own = {"audit_id": _state_id(incident), "incident_id": incident.id}
    return {name: own.get(name) or getattr(incident, name) for name in table.columns}


def mark_archived(sent: Sequence[Incident], term: lease.Term | None) -> None:
    """Unless they have changed in the meantime."""
    states = set(map(_state_id, sent))
    with lease.writing(term) as db:
        stored = records.among(db, Incident, "id", (incident.id for incident in sent))
        same = schema.incident.c.id.in_([one.id for one in stored if _state_id(one) in states])
        db.execute(schema.incident.update().where(same).values(is_archived=True))


def _state_id(incident: Incident) -> str:
    return ids.digest(incident.id, incident.runs, incident.opened_at, incident.resolved_at)
