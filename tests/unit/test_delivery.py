"""The journal's format, and the sinks at their edges."""

import json
import threading
from dataclasses import fields
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from harness.history import append, at, rows
from harness.receivers import Collector, HttpCollector

from airflow_audit_listener import otlp
from airflow_audit_listener.courier.delivery import Delivery
from airflow_audit_listener.events import Event, now
from airflow_audit_listener.host.sandbox import wait_until
from airflow_audit_listener.journal import cursors, health, lease, migrate, retention, schema
from airflow_audit_listener.reports import views
from airflow_audit_listener.settings import Settings
from airflow_audit_listener.sinks.base import Refused
from airflow_audit_listener.sinks.metrics import MetricSink
from airflow_audit_listener.sinks.otel import LogSink, SpanSink
from airflow_audit_listener.sinks.snowflake import SnowflakeSink
from airflow_audit_listener.warehouse import Warehouse

ROOT = Path(__file__).parents[2]
SNOWFLAKE = Settings(snowflake_conn_id="warehouse")
LOGINS = "/session/v1/login-request"


def attempts(count, run_id="r", **fields):
    return [e for n in range(count) for e in rows("d", run_id, "t", at(), 1, map_index=n, **fields)]


def test_the_migrations_build_the_declared_tables(journal):
    with journal.connect() as db:
        context = MigrationContext.configure(
            db, opts={"version_table": "audit_alembic_version", "compare_type": False}
        )
        assert compare_metadata(context, schema.metadata) == []
    assert set(schema.event.c.keys()) == {field.name for field in fields(Event)} | {"loaded_at"}


def test_a_journal_from_a_newer_release_is_left_alone(journal):
    with journal.begin() as db:
        db.exec_driver_sql("UPDATE audit_alembic_version SET version_num = '9999'")
    with pytest.raises(migrate.JournalError, match="upgrade airflow-audit-listener"):
        migrate.upgrade()


def test_a_deposed_leader_cannot_write(journal):
    assert (lease.claim("one", now()), lease.claim("two", now())) == (True, False)
    with lease.writing("one", heartbeat_at=now() - lease.TERM):
        pass
    assert lease.claim("two", now())
    with pytest.raises(lease.LeaseLost), lease.writing("one"):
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
        cursors.register(db, [cursors.SNOWFLAKE, "traces"])
        cursors.advance(db, cursors.SNOWFLAKE, 0, events[-2].seq)
        cursors.settle(db, "traces", events, {events[2].seq: "no"})
    assert (retention.prune(at()), retention.prune(at(day=1)), retention.prune(at(day=1))) == (
        0,
        2,
        0,
    )
    assert {event.run_id for event in append([])} == {"refused", "open", "behind"}


@pytest.mark.parametrize(
    ("name", "statements"),
    [("tables.sql", Warehouse.statements), ("views.sql", views.statements)],
)
def test_the_sql_folder_is_current(name, statements):
    expected = "\n".join(
        f"{statement};\n" for statement in statements(Warehouse(Settings().snowflake_table))
    )
    assert (ROOT / "sql" / name).read_text() == expected, "run `nox -s sql`"


def test_snowflake_is_flushed_at_once_then_by_interval_and_never_when_empty(
    journal, warehouse, emulator
):
    lease.claim("me", now())
    with lease.writing("me") as db:
        cursors.register(db, [cursors.SNOWFLAKE])
    delivery = Delivery(cursors.SNOWFLAKE, lambda: SnowflakeSink(SNOWFLAKE), "me")
    before = emulator.requests[LOGINS]
    delivery._round()
    assert emulator.requests[LOGINS] == before
    append(attempts(1))
    delivery._round()
    append(attempts(1, "later"))
    assert 800 < delivery._round() <= 900
    assert emulator.requests[LOGINS] == before + 1
    assert warehouse.query("SELECT DISTINCT run_id FROM ops.pipeline_audit_log") == [
        {"run_id": "r"}
    ]


def test_a_row_that_snowflake_cannot_take_is_set_aside_and_the_rest_land(journal, warehouse):
    class Strict(SnowflakeSink):
        """The emulator checks no lengths, and answers other bad values with a wrong error."""

        def execute(self, statement, *values):
            if values and "too-long" in values[0]:
                from snowflake.connector import ProgrammingError

                raise ProgrammingError("String is too long", errno=100078, sqlstate="22000")
            return super().execute(statement, *values)

    append([*attempts(3), *rows("d", "r", "odd", at(), hostname="too-long"), *attempts(3, "later")])
    lease.claim("me", now())
    with lease.writing("me") as db:
        cursors.register(db, [cursors.SNOWFLAKE])
    delivery = Delivery(cursors.SNOWFLAKE, lambda: Strict(SNOWFLAKE), "me")
    threading.Thread(target=delivery.run, daemon=True).start()

    def state():
        with journal.connect() as db:
            return health.read(db).sinks[0]

    wait_until(lambda: state().last_success, "the flush")
    delivery.stop()
    assert (state().pending, state().set_aside, "too long" in state().set_aside_reason) == (
        0,
        1,
        True,
    )
    assert len(warehouse.query("SELECT 1 FROM ops.pipeline_audit_log")) == 12


def test_our_deadline_holds_against_a_silent_snowflake(warehouse, emulator):
    sink = SnowflakeSink(SNOWFLAKE)
    sink.prepare_tables()
    sink.deadline, emulator.fault = 0.5, "hung"
    try:
        with pytest.raises(TimeoutError):
            sink.deliver(attempts(1))
    finally:
        emulator.fault = None


def test_login_with_an_encrypted_key_pair(warehouse, monkeypatch, tmp_path):
    encryption = serialization.BestAvailableEncryption(b"pass-phrase")
    key = rsa.generate_private_key(65537, 2048)
    (tmp_path / "key.p8").write_bytes(
        key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)
    )
    connection = json.loads(warehouse.env["AIRFLOW_CONN_WAREHOUSE"]) | {"password": "pass-phrase"}
    connection["extra"]["private_key_file"] = str(tmp_path / "key.p8")
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", json.dumps(connection))
    sink = SnowflakeSink(SNOWFLAKE)
    assert sink.check().startswith("can write")
    assert type(sink._connection.auth_class).__name__ == "AuthByKeyPair"
    sink.rest()


@pytest.fixture(params=[Collector, HttpCollector])
def collector(request, monkeypatch):
    with request.param() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def test_batches_of_large_spans_and_logs_are_bounded_in_bytes(collector):
    context = {"parent": "1" * 16, "traceback": "x" * 8000}
    events = attempts(600, error=("Error", "y" * 4000), context=context)
    SpanSink().deliver(events)
    LogSink().deliver(events)
    assert (len(collector.spans), len(collector.logs)) == (600, 600)
    assert (
        max(r.ByteSize() for requests in collector.requests.values() for r in requests) < 1_100_000
    )
    assert collector.logs[0].span_id.hex() == collector.spans[0].span_id


def test_a_bad_request_is_a_refusal(collector):
    collector.poison = b"d.t"
    for _ in range(2):  # the SDK logs a repeated reason only once
        with pytest.raises(Refused):
            SpanSink().deliver(attempts(1, context={"parent": "1" * 16}))


@pytest.mark.parametrize(("temporality", "expected"), [("cumulative", [3, 4]), ("Delta", [3, 1])])
def test_events_that_are_offered_twice_count_once(
    journal, collector, monkeypatch, temporality, expected
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", temporality)
    lease.claim("me", now())
    events = append(attempts(4))
    for batch in (events[:6], events[6:]):
        sink = MetricSink(Settings(), "me")
        sink.deliver(batch)
        sink.deliver(batch)
        sink.tend(hurried=False)
    assert [point.as_int for _, point in collector.points("airflow.audit.attempts")] == expected


def test_the_standard_switches(monkeypatch):
    assert not otlp.is_on("traces")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://127.0.0.1:1")
    assert (otlp.is_on("traces"), otlp.is_on("logs")) == (True, False)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "2500")
    assert otlp.Exporter("traces").timeout == 2.5
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
    with pytest.raises(ValueError, match="use grpc or http/protobuf"):
        otlp.Exporter("traces")
    monkeypatch.setenv("OTEL_SDK_DISABLED", "True")
    assert not otlp.is_on("traces")
