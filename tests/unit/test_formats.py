"""What each release stored opens whole in this one, and its unfinished work is finished."""

import json
from datetime import datetime
from hashlib import sha256
from pathlib import Path

import pytest
from harness.carrier import Carrier, read_health
from harness.history import append, at
from harness.history import rows as made_up
from harness.oracle import assert_is_of_type
from harness.site import as_data, utc
from rich.progress import Progress
from sqlalchemy import MetaData, func, select

from airflow_audit_listener import journal
from airflow_audit_listener.causes.names import cause_of
from airflow_audit_listener.host.runtime import logs
from airflow_audit_listener.journal import lease, migrate, schema
from airflow_audit_listener.model.events import now
from airflow_audit_listener.model.notes import Note
from airflow_audit_listener.model.settings import Settings
from airflow_audit_listener.model.snapshots import RunRef
from airflow_audit_listener.model.stored import Context, Details, Series
from airflow_audit_listener.reports import views
from airflow_audit_listener.reports.query import Scope, run_report
from airflow_audit_listener.sinks.snowflake.sink import SnowflakeSink
from airflow_audit_listener.verification import archive

FORMATS = sorted((Path(__file__).parents[1] / "formats").glob("*.json"))
LEAD = "lead@example.com"
SETTINGS = Settings(snowflake_conn_id="warehouse", email_to=(LEAD,))


def typed(column, value):
    is_time = value and ("TIME" in str(column.type) or column.name.endswith("_at"))
    return datetime.fromisoformat(value) if is_time else value


@pytest.fixture(params=FORMATS, ids=lambda file: file.stem)
def stored(request, empty_database):
    """That release's journal, in its own tables, which this release has then opened."""
    saved = json.loads(request.param.read_text())
    migrate.upgrade(request.param.stem)
    tables = MetaData()
    tables.reflect(empty_database)
    with empty_database.begin() as db:
        for name, rows in saved["journal"].items():
            table = tables.tables[name]
            db.execute(table.delete())
            for row in rows:
                row.update({key: typed(table.c[key], value) for key, value in row.items()})
                db.execute(table.insert().values({k: v for k, v in row.items() if v is not None}))
        if db.dialect.name == "postgresql":
            db.execute(select(func.setval("audit_event_seq_seq", func.max(schema.event.c.seq))))
    migrate.upgrade()
    migrate.require_current()
    return saved


def test_released_migrations_are_never_edited():
    folder = Path(migrate.__file__).parent / "migrations/versions"
    digest = sha256((folder / "0001_journal.py").read_text().encode()).hexdigest()
    assert digest[:16] == "5503883a27065bcf"


def test_every_stored_value_is_still_there(stored, empty_database):
    with empty_database.connect() as db:
        for name, table in schema.metadata.tables.items():
            before = stored["journal"].get(name, [])
            after = db.execute(select(table)).mappings().all()
            if name == "audit_sink":  # the cursor of mail has passed to incidents
                rows = {row["name"]: dict(row) for row in after}
                rows["mail"]["acked_seq"] = rows.pop("incidents")["acked_seq"]
                after = rows.values()
            kept = [{key: row[key] for key in before[0]} for row in after]
            assert (len(kept), [row for row in before if row not in kept]) == (len(before), []), (
                name
            )
        events = journal.read(db)
        assert journal.open_runs(db) == {RunRef(4, "gated", "r1")}
        first = min(event.event_time for event in events)
        attempts = list(run_report(db, "attempts", Scope(since=first))[1])
    assert len(attempts) == len({event.attempt_id for event in events if event.task_id})
    assert read_health().journal_events == len(events)
    assert {Note.decode(row["body"]).kind for row in stored["journal"]["audit_inbox"]} == {"hint"}


def test_its_causes_group_with_todays_and_show_a_real_example(stored, empty_database):
    (old, *_) = [
        e for e in stored["journal"]["audit_event"] if "number 0" in str(e["error_message"])
    ]
    (new,) = made_up("d", "r", "t", at(), 1, error=("ValueError", "number 5 broke"))[1:]
    new.cause = cause_of("ValueError", new.error_message, old["context"]["site"])
    append([new])
    with empty_database.connect() as db:
        found = list(run_report(db, "failures", Scope(since=at()))[1])
    assert "#" in old["cause"]
    assert [(row["dags"], row["example"][:7]) for row in found if row["cause"] == new.cause] == [
        (2, "number ")
    ]
    assert "#" not in str(found)


def test_its_json_has_the_declared_types(stored):
    for event in stored["journal"]["audit_event"]:
        assert_is_of_type(Context, event["context"])
        assert_is_of_type(Details, event["details"] or {})
    for row in stored["journal"]["audit_metric"]:
        assert_is_of_type(Series, row["series"])


def test_pending_rows_land_beside_the_old_ones(stored, warehouse):
    warehouse.query("CREATE SCHEMA ops")
    for name, table in stored["snowflake"].items():
        columns = table["columns"]
        warehouse.query(f"CREATE TABLE {name} ({', '.join(map(' '.join, columns.items()))})")
        texts = {column: f"f.value:{column}::VARCHAR" for column in columns}
        values = ", ".join(
            f"PARSE_JSON({text})" if columns[column] == "VARIANT" else f"{text}::{columns[column]}"
            for column, text in texts.items()
        )
        rows = "LATERAL FLATTEN(INPUT => PARSE_JSON(?)) AS f"
        warehouse.query(
            f"INSERT INTO {name} SELECT {values} FROM {rows}", json.dumps(table["rows"])
        )

    def everything():
        found = (warehouse.query(f"SELECT * FROM {name}") for name in stored["snowflake"])
        return [row for rows in found for row in rows]

    before, journal = everything(), stored["journal"]["audit_event"]
    assert 0 < len(before) < len(journal)
    with lease.writing(None, holder=None) as db:
        db.execute(schema.sink.update().values(acked_seq=0))  # so the old ones are offered too
    assert Carrier("snowflake", lease.claim("new", now()), SETTINGS).flush().condition == "ok"
    after = everything()
    assert sorted(row["audit_id"] for row in after) == sorted(row["audit_id"] for row in journal)
    by_id = {row["audit_id"]: row for row in after}
    assert [row for row in before if not row.items() <= by_id[row["audit_id"]].items()] == []
    for event in journal:
        row = by_id[event["audit_id"]]
        assert (row["status"], utc(row["event_time"])) == (event["status"], event["event_time"])
        assert as_data(row.get("details")) == event["details"] or not event["task_id"]
    found = archive.differences(SETTINGS, at(), None, Progress(disable=True), notes := [])
    assert (list(found), notes) == (
        [],
        [f"Unsealed, from before there were seals: {len(before)} rows."],
    )
    sink = SnowflakeSink(SETTINGS)
    for statement in views.statements(sink.warehouse):
        sink.session.execute(statement)
    assert len(warehouse.query("SELECT 1 FROM ops.pipeline_failures")) == 2


def test_pending_mail_is_sent_and_refusals_can_be_replayed(stored, mailbox, collector, monkeypatch):
    monkeypatch.setattr(logs, "read_tails", lambda places: dict.fromkeys(places, logs.TOO_SLOW))
    with lease.writing(None, holder=None):
        pass
    term = lease.claim("new", now())
    with lease.writing(term, swept_at=now()):
        pass
    mail, traces = Carrier("mail", term, SETTINGS), Carrier("traces", term, SETTINGS)
    assert (mail.round().set_aside, traces.round().set_aside) == (1, 1)
    told = sorted((sent.to[0], sent.subject.split()[1]) for sent in mailbox.mails)
    assert told == [(LEAD, "busy"), ("team@example.com", "busy")]
    assert "number 0 broke" in mailbox.mails[0].html

    assert (mail.flush(replay=True).set_aside, traces.round().set_aside) == (0, 0)
    assert [sent.to for sent in mailbox.about("bad")] == [[LEAD]]
    assert "good.first" in {span.name for span in collector.spans}
