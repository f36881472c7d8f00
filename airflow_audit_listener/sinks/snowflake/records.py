"""Rows that come from no event: each state of an incident that a flush sees, and each seal."""

from collections.abc import Sequence

from sqlalchemy.engine import Connection

from ...journal import records, schema, seals
from ...model import ids
from ...model.incidents import Incident
from ...model.seals import Row, Seal

TABLES = ("incidents", "seals")
_OF_INCIDENT = "deployment dag_id kind cause example event_time opened_at resolved_at runs"


def unarchived(db: Connection, table: str, limit: int) -> list[Row]:
    if table == "seals":
        due = records.read(db, Seal, ~schema.seal.c.is_archived, seals.IS_CLOSED, limit=limit)
        return list(map(row_of_seal, due))
    changed = records.read(db, Incident, ~schema.incident.c.is_archived, limit=limit)
    return list(map(_row_of_incident, changed))


def mark_archived(db: Connection, table: str, sent: Sequence[Row]) -> None:
    if table == "seals":
        numbers = [row["seal_number"] for row in sent]
        same = schema.seal.update().where(schema.seal.c.id.in_(numbers))
    else:  # unless it has changed in the meantime
        states = {row["audit_id"] for row in sent}
        stored = records.among(db, Incident, "id", (row["incident_id"] for row in sent))
        unchanged = [one.id for one in stored if _row_of_incident(one)["audit_id"] in states]
        same = schema.incident.update().where(schema.incident.c.id.in_(unchanged))
    db.execute(same.values(is_archived=True))


def row_of_seal(seal: Seal) -> Row:
    row = {"audit_id": seal.digest, "deployment": seal.deployment, "event_time": seal.sealed_at}
    return _given(
        row | {"seal_number": seal.id, "previous": seal.previous, "tallies": seal.tallies}
    )


def _row_of_incident(incident: Incident) -> Row:
    state_id = ids.digest(incident.id, incident.runs, incident.opened_at, incident.resolved_at)
    row = {name: getattr(incident, name) for name in _OF_INCIDENT.split()}
    return _given({"audit_id": state_id, "incident_id": incident.id} | row)


def _given(row: Row) -> Row:
    return {name: value for name, value in row.items() if value is not None}
