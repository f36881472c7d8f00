"""The journal's format, its lease and its retention."""

from decimal import Decimal

import pytest
from harness.carrier import read_health
from harness.history import append, at, attempts, rows
from sqlalchemy import MetaData
from sqlalchemy import event as sql_events

from airflow_audit_listener.journal import cursors, lease, migrate, retention, schema
from airflow_audit_listener.model.events import now
from airflow_audit_listener.sinks import health


def kind_of(column):
    kind = getattr(column.type, "impl", column.type).python_type
    return {bool: int, Decimal: float}.get(kind, kind)  # MySQL reflects them otherwise


def test_the_migrations_build_the_declared_tables(empty_database):
    migrate.upgrade()
    built = MetaData()
    built.reflect(empty_database, only=lambda name, _: name != "audit_alembic_version")

    def described(metadata):
        return {
            (table.name, column.name, column.primary_key, kind_of(column))
            for table in metadata.tables.values()
            for column in table.c
        }

    assert described(built) == described(schema.metadata)


def test_a_journal_from_a_newer_release_is_left_alone(journal):
    with journal.begin() as db:
        db.exec_driver_sql("UPDATE audit_alembic_version SET version_num = '9999'")
    with pytest.raises(migrate.JournalError, match="upgrade airflow-audit-listener"):
        migrate.upgrade()


def test_a_deposed_leader_cannot_write_not_even_if_it_leads_again(journal):
    first = lease.claim("one", now())
    assert lease.claim("two", now()) is None
    with lease.writing(first, heartbeat_at=now() - lease.LENGTH):
        pass
    second = lease.claim("two", now())
    lease.release(first)
    assert read_health().leader == "two"
    lease.release(second)
    third = lease.claim("one", now())
    for deposed in (first, second):
        with pytest.raises(lease.LeaseLost), lease.writing(deposed):
            pass
    with lease.writing(third):
        pass


def test_a_leader_frozen_inside_a_transaction_does_not_block_its_successor(journal, monkeypatch):
    if journal.dialect.name == "sqlite":
        pytest.skip("SQLite allows one scheduler")
    limit = lease._END_IF_FROZEN[journal.dialect.name]
    monkeypatch.setitem(lease._END_IF_FROZEN, journal.dialect.name, limit.replace("20", "1"))
    frozen = lease.writing(None)
    frozen.__enter__()
    assert lease.claim("successor", now())
    with pytest.raises(Exception, match=r"(?i)connection|server|timeout"):
        frozen.__exit__(None, None, None)


def test_only_closed_runs_that_every_sink_has_accepted_are_pruned(journal):
    runs = [
        *attempts(1, "done"),
        *attempts(1, "refused"),
        *rows("d", "open", "t", at()),
        *attempts(1, "behind"),
    ]
    events = append(runs)
    with lease.writing(None) as db:
        cursors.register(db, "snowflake", 0)
        cursors.register(db, "traces", None)
        cursors.advance(db, "snowflake", 0, events[-2].seq)
        cursors.settle(db, "traces", events, {events[2].seq: "no"})
    assert (retention.prune(at()), retention.prune(at(day=1)), retention.prune(at(day=1))) == (
        0,
        2,
        0,
    )
    assert {event.run_id for event in append([])} == {"refused", "open", "behind"}
    with lease.writing(None) as db:
        assert cursors.dismiss(db) == 1
    assert retention.prune(at(day=1)) == 2
    assert read_health().journal_events == len(append([])) == 3


def test_health_counts_neither_the_journal_nor_a_large_backlog(journal, monkeypatch):
    monkeypatch.setattr(health, "_COUNTED", 5)
    with lease.writing(None) as db:
        cursors.register(db, "snowflake", 0)
    append(attempts(4))
    statements = []
    sql_events.listen(journal, "before_cursor_execute", lambda *call: statements.append(call[2]))
    state = read_health()
    assert (state.journal_events, state.sinks[0].pending) == (8, 8)
    assert [s for s in statements if "audit_event" in s and "count(" in s] == []
