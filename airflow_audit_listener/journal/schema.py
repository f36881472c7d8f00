"""The journal's tables, for queries. Migrations make them, with their indexes and sizes."""

from datetime import datetime
from types import UnionType
from typing import get_args, get_type_hints

from sqlalchemy import JSON, BigInteger, Boolean, Column, Float, Integer, String, Table, Text
from sqlalchemy.schema import MetaData

from ..host.database import SCHEMA, UtcDateTime
from ..model.changes import Thing
from ..model.events import field_types
from ..model.incidents import Incident, Silence
from ..model.notices import Item, Thread
from ..model.seals import Seal
from ..model.stored import Context, Details, Digits
from ..model.streams import Stream
from ..model.watched import Watched

metadata = MetaData(schema=SCHEMA)
_Serial = BigInteger().with_variant(Integer(), "sqlite")
_TYPES = {str: String, int: BigInteger, float: Float(53), bool: Boolean, datetime: UtcDateTime}
_TYPES |= {Context: JSON, Details: JSON(none_as_null=True), Digits: JSON(none_as_null=True)}


def _table_of(name: str, record: type) -> Table:
    columns = []
    for field, hint in get_type_hints(record).items():
        kind = get_args(hint)[0] if isinstance(hint, UnionType) else hint
        is_key = field == "id"
        stored_as = _Serial if is_key and kind is int else _TYPES.get(kind, JSON)
        columns.append(Column(field, stored_as, primary_key=is_key))
    return Table(name, metadata, *columns)


event = Table(
    "audit_event",
    metadata,
    Column("seq", _Serial, primary_key=True),  # writers take turns, so this is the commit order
    *(Column(name, _TYPES[kind]) for name, kind in field_types().items() if name != "seq"),
)

run = Table(
    "audit_run",
    metadata,
    Column("run_key", String, primary_key=True),
    Column("dag_run_id", BigInteger),
    Column("dag_id", String),
    Column("run_id", String),
    Column("is_open", Boolean),
    Column("last_event_at", UtcDateTime),  # NULL once pruned
    Column("pruned_until", UtcDateTime),
)

inbox = Table(
    "audit_inbox",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("dag_id", String),
    Column("run_id", String),
    Column("note_key", String),
    Column("body", Text),
    Column("created_at", UtcDateTime),
)

lease = Table(
    "audit_lease",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("holder", String),
    Column("heartbeat_at", UtcDateTime),
    Column("watching_since", UtcDateTime),
    Column("swept_at", UtcDateTime),
    Column("last_error", Text),  # why nothing is being recorded
    Column("term", BigInteger),
    Column("events", BigInteger),  # the journal's size
    Column("watched_at", UtcDateTime),
    Column("watched_seq", BigInteger),
    Column("hurried_at", UtcDateTime),  # by `flush`
    Column("changes_seen_at", UtcDateTime),
    Column("first_sealed_seq", BigInteger),
    Column("unsealed", JSON(none_as_null=True)),
    Column("secret", String),  # of keyed digests; it never leaves this database
)

trouble = Table(
    "audit_trouble",
    metadata,
    Column("run_key", String, primary_key=True),
    Column("dag_run_id", BigInteger),
    Column("dag_id", String),
    Column("run_id", String),
    Column("reason", Text),
)

sink = Table(
    "audit_sink",
    metadata,
    Column("name", String, primary_key=True),
    Column("acked_seq", BigInteger),
    Column("flush_requested", Boolean),
    Column("last_success_at", UtcDateTime),
    Column("last_error", Text),
    Column("failures", BigInteger),
    Column("unwanted", Boolean),
    Column("not_before", UtcDateTime),  # as its destination has asked
    Column("owed", Text),  # statements that someone with more rights has to run, one a line
    Column("doubted_until", UtcDateTime),  # an archive may already have any row up to this time
)

set_aside = Table(
    "audit_set_aside",
    metadata,
    Column("sink", String, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    Column("reason", Text),
    Column("replay", Boolean),
)

item = _table_of("audit_mail", Item)  # its name is from when mail was the only channel
incident = _table_of("audit_incident", Incident)
thread = _table_of("audit_thread", Thread)
silence = _table_of("audit_silence", Silence)
watched = _table_of("audit_dag", Watched)
thing = _table_of("audit_thing", Thing)
seal = _table_of("audit_seal", Seal)
stream = _table_of("audit_stream", Stream)
stream.append_column(Column("taken", JSON))  # large, and seldom read

# The rows that attempts wrote. The volume rule looks further back than events are kept.
COPIED_TO_LOAD = [
    "attempt_id",
    "run_key",
    "deployment",
    "dag_id",
    "task_id",
    "map_index",
    "run_id",
    "run_type",
    "logical_date",
    "ended_at",
    "rows_written",
]
load = Table(
    "audit_load",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("series", BigInteger),
    Column("moment", BigInteger),
    Column("interval_sec", BigInteger),
    Column("is_judged", Boolean),
    *(Column(name, event.c[name].type) for name in COPIED_TO_LOAD),
)

metric = Table(
    "audit_metric",
    metadata,
    Column("series_id", String, primary_key=True),
    Column("series", JSON),
    Column("counted_at", UtcDateTime),
)
