"""Rows that come from no event: each state of an incident that a flush sees, and each seal."""

from collections.abc import Sequence

from sqlalchemy import bindparam
from sqlalchemy.engine import Connection

from ...journal import records, schema, seals
from ...model import ids
from ...model.incidents import Incident
from ...model.seals import Row, Seal
from ...plumbing.batching import grouped

TABLES = ("incidents", "seals")
_OF_INCIDENT = "deployment dag_id kind cause example event_time opened_at resolved_at runs"


def unarchived(db: Connection, table: str) -> tuple[list[Row], list[Row]]:
    """The rows to send, and those of incidents that have changed in nothing that a row shows."""
    if table == "seals":
        due = records.read(db, Seal, ~schema.seal.c.is_archived, seals.IS_CLOSED)
        return list(map(row_of_seal, due)), []
    changed = records.read(db, Incident, ~schema.incident.c.is_archived)
    there = {incident.archived_as for incident in changed}
    rows = grouped(map(_row_of_incident, changed), lambda row: row["audit_id"] in there)
    return rows[False], rows[True]


def mark_archived(db: Connection, table: str, sent: Sequence[Row]) -> None:
    if table == "seals":
        marks = [{"key": row["seal_number"], "is_archived": True} for row in sent]
    else:  # unless it has changed in the meantime
        states = {row["incident_id"]: row["audit_id"] for row in sent}
        marks = [
            {"key": one.id, "archived_as": states[one.id]}
            | {"is_archived": _row_of_incident(one)["audit_id"] == states[one.id]}
            for one in records.among(db, Incident, "id", states)
        ]
    stored = schema.seal if table == "seals" else schema.incident
    if marks:
        db.execute(stored.update().where(stored.c.id == bindparam("key")), marks)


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
