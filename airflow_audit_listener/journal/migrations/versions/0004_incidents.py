"""Add incidents, threads and silences, and let `audit_mail` serve every channel."""

from datetime import UTC, datetime
from typing import Any

from alembic import op
from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Float,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    false,
    literal,
    select,
)

from airflow_audit_listener.host.config import settings
from airflow_audit_listener.host.database import SCHEMA, UtcDateTime
from airflow_audit_listener.journal.migrations.steps import add, create

revision = "0004"
down_revision = "0003"

_NO_EVENTS = 2**62
_UNSETTLED = ("pending", "held", "deferred", "paused", "refused")


def _required(**types: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in types.items()]


def _reflect(name: str) -> Table:
    return Table(name, MetaData(schema=SCHEMA), autoload_with=op.get_bind())


def upgrade() -> None:
    create(
        "audit_incident",
        Column("id", String(32), primary_key=True),
        *_required(topic=String(32), deployment=String(250), dag_id=String(250), kind=String(20)),
        *_required(cause=Text, example=Text, opened_at=UtcDateTime, last_seen=UtcDateTime),
        Column("resolved_at", UtcDateTime),
        *_required(runs=BigInteger, first_seq=BigInteger, tasks=JSON, recipients=JSON),
        *_required(ending=String(50), steady_sec=Float(53), is_latest=Boolean),
        *_required(is_archived=Boolean, occasion=String(32), gaps=JSON),
        Index("audit_incident_topic", "topic", "is_latest"),
        Index("audit_incident_open", "resolved_at", "dag_id"),
        Index("audit_incident_archived", "is_archived"),
    )
    create(
        "audit_thread",
        Column("id", String(32), primary_key=True),
        *_required(recipient=String(254), topic=String(32), is_open=Boolean, told_at=UtcDateTime),
        *_required(pass_id=String(32), alert=String(32), example=Text, tasks=JSON),
        Column("message_id", String(100)),
        Column("subject", Text),
        Index("audit_thread_topic", "topic"),
        Index("audit_thread_alert", "alert"),
    )
    create(
        "audit_silence",
        Column("id", Integer, primary_key=True),
        *_required(dag=Text, task=Text, reason=Text, created_by=String(250)),
        Column("kind", String(20)),
        *_required(created_at=UtcDateTime, expires_at=UtcDateTime, is_over=Boolean),
    )
    add(
        "audit_mail",
        Column("sink", String(250), nullable=False, server_default="mail"),
        Column("form", String(10), nullable=False, server_default="run"),
        Column("dag_id", String(250), nullable=False, server_default=""),
        Column("kind", String(20), nullable=False, server_default="failed"),
        Column("causes", JSON),
        Column("first_at", UtcDateTime),
        Column("runs", BigInteger, nullable=False, server_default="1"),
        Column("run_ids", JSON),
        Column("is_by_hand", Boolean, nullable=False, server_default=false()),
    )
    add("audit_sink", Column("not_before", UtcDateTime))
    if op.get_bind().dialect.name != "sqlite":
        old: dict[str, Any] = {"existing_type": String(20), "existing_nullable": False}
        op.alter_column("audit_sink", "name", type_=String(250), schema=SCHEMA, **old)
    _describe_mail()
    _hand_over_cursor()


def _describe_mail() -> None:
    """Mail that is still owed gets the list of the failures that it would have told of."""
    db, mail, event = op.get_bind(), _reflect("audit_mail"), _reflect("audit_event")
    now = literal(datetime.now(UTC), UtcDateTime)
    db.execute(mail.update().values(causes={}, run_ids=[], first_at=now))
    for owed in db.execute(select(mail).where(mail.c.state.in_(_UNSETTLED))).all():
        query = select(event).filter_by(run_key=owed.run_key, pass_id=owed.pass_id, status="FAILED")
        query = query.where(event.c.seq.between(owed.first_seq, owed.last_seq))
        rows = db.execute(query.order_by(event.c.seq)).all()
        news = [(row, named) for row in rows if (named := _named(row)) and not row.historic]
        is_named_first = any(owed.recipient in many for many in news[0][1].values())
        hears_all = owed.recipient in settings().email_to or not is_named_first
        causes: dict[str, Any] = {}
        for row, named in news:
            for task in (task for task in named if hears_all or owed.recipient in named[task]):
                share = causes.setdefault(row.cause, {"example": row.cause, "tasks": {}})
                share["tasks"].setdefault(task, []).append(row.seq)
        first = news[0][0]
        about = {"dag_id": first.dag_id, "run_ids": [first.run_id], "first_at": first.event_time}
        db.execute(mail.update().filter_by(id=owed.id).values(causes=causes, **about))


def _named(row: Any) -> dict[str, list[str]]:
    if row.task_id:
        return {} if row.will_retry else {row.task_id: row.context.get("recipients", [])}
    return (row.context["unfinished"] or {"": []}) if "unfinished" in row.context else {}


def _hand_over_cursor() -> None:
    """Events now go to `incidents`, which feeds mail."""
    db, sink = op.get_bind(), _reflect("audit_sink")
    acked = db.scalar(select(sink.c.acked_seq).filter_by(name="mail"))
    if acked not in (None, _NO_EVENTS):
        db.execute(sink.delete().filter_by(name="incidents"))
        new = {"acked_seq": acked, "flush_requested": False, "failures": 0}
        db.execute(sink.insert().values(name="incidents", **new))
        db.execute(sink.update().filter_by(name="mail").values(acked_seq=_NO_EVENTS))
