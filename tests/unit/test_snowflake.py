"""The Snowflake sink at its edges, through the real connector."""

import json
import re
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from harness.carrier import Carrier
from harness.history import append, at, attempts, rows

from airflow_audit_listener.demo.sandbox import wait_until
from airflow_audit_listener.host.runtime import snowflake
from airflow_audit_listener.model.settings import Settings, parse_settings
from airflow_audit_listener.reports import views
from airflow_audit_listener.sinks.snowflake.sink import SnowflakeSink
from airflow_audit_listener.sinks.snowflake.tables import Warehouse

ROOT = Path(__file__).parents[2]
SNOWFLAKE = Settings(snowflake_conn_id="warehouse")
LOGINS = "/session/v1/login-request"


pytestmark = pytest.mark.usefixtures("journal")


@pytest.fixture
def carrier(term, warehouse):
    return Carrier("snowflake", term, SNOWFLAKE)


def landed(warehouse):
    return len(warehouse.query("SELECT 1 FROM ops.pipeline_audit_log"))


@pytest.mark.parametrize(
    ("name", "statements"),
    [
        ("tables.sql", Warehouse.statements),
        ("views.sql", lambda warehouse: [*views.statements(warehouse), views.costs(warehouse)]),
    ],
)
def test_the_sql_folder_is_current(name, statements):
    expected = "\n".join(
        f"{statement};\n" for statement in statements(Warehouse(Settings().snowflake_table))
    )
    assert (ROOT / "sql" / name).read_text() == expected, "run `nox -s sql`"


def test_it_is_flushed_at_once_then_by_interval_and_never_when_empty(carrier, warehouse, emulator):
    before = emulator.requests[LOGINS]
    carrier.round()
    assert emulator.requests[LOGINS] == before
    append(attempts(1))
    carrier.round()
    append(attempts(1, "later"))
    assert 800 < carrier.delivery._round() <= 900
    assert emulator.requests[LOGINS] == before + 1
    assert landed(warehouse) == 2


def test_a_row_that_it_cannot_take_is_set_aside_and_the_rest_land(carrier, warehouse, emulator):
    emulator.poison = "too-long"
    append([*attempts(3), *rows("d", "r", "odd", at(), hostname="too-long"), *attempts(3, "later")])
    state = carrier.round()
    assert (state.pending, state.set_aside, state.last_error) == (0, 1, None)
    assert "too long" in state.set_aside_reason
    assert landed(warehouse) == 12

    append(attempts(1, "last"))
    state = carrier.flush(replay=True)
    assert (state.pending, state.set_aside, state.last_error) == (0, 1, None)


@pytest.mark.parametrize(
    ("fault", "poison", "most_merges"),
    [("credits spent", None, 1), ("grant lost", None, 1), (None, "audit_id", 4)],
)
def test_when_all_is_refused_it_is_down_and_all_lands_afterwards(
    carrier, warehouse, emulator, fault, poison, most_merges
):
    append(attempts(200))
    emulator.fault, emulator.poison, before = fault, poison, len(emulator.merges)
    state = carrier.round()
    assert (state.pending, state.set_aside, state.condition) == (400, 0, "failing")
    assert 0 < len(emulator.merges) - before <= most_merges
    emulator.fault = emulator.poison = None
    assert carrier.round().condition == "ok"
    assert landed(warehouse) == 400


def test_a_page_that_is_bad_throughout_does_not_block_what_follows(
    carrier, warehouse, emulator, monkeypatch
):
    monkeypatch.setattr(SnowflakeSink, "page_size", 4)
    emulator.poison = "too-long"
    append([*attempts(2, hostname="too-long"), *attempts(1, "later")])
    assert carrier.round().condition == "failing"
    state = carrier.round()
    assert (state.pending, state.set_aside, landed(warehouse)) == (0, 4, 2)


def test_rows_wait_while_the_table_is_misspelt(term, warehouse, emulator):
    typed = {"snowflake_conn_id": "warehouse", "snowflake_table": "t; DROP TABLE t"}
    append(attempts(1))
    before = emulator.requests[LOGINS]
    state = Carrier("snowflake", term, parse_settings(typed.get)).round()
    assert (state.pending, emulator.requests[LOGINS]) == (2, before)
    assert "snowflake_table" in state.last_error


def test_values_are_cast_to_the_types_of_a_hand_made_table(warehouse, emulator):
    """The emulator would take any kind of timestamp, so this also reads the statement."""
    warehouse.query("CREATE SCHEMA ops")
    columns = "event_time TIMESTAMP_NTZ, loaded_at TIMESTAMP_NTZ, try_number VARCHAR(5)"
    warehouse.query(f"CREATE TABLE ops.pipeline_audit_log ({columns})")
    sink = SnowflakeSink(SNOWFLAKE)
    for _ in range(2):
        sink.deliver(attempts(1))
    casts = re.findall(r"AS (TIMESTAMP_\w+)(?:\(9\))?\) AS (\w+)", emulator.merges[-1])
    assert {name for kind, name in casts if kind == "TIMESTAMP_NTZ"} == {"event_time", "loaded_at"}
    found = warehouse.query("SELECT event_time, try_number FROM ops.pipeline_audit_log ORDER BY 1")
    assert found == [{"event_time": at(n).replace(tzinfo=None), "try_number": "1"} for n in (0, 1)]


def test_the_session_reads_times_our_way_whatever_the_connection_says(warehouse, monkeypatch):
    connection = json.loads(warehouse.env["AIRFLOW_CONN_WAREHOUSE"])
    theirs = {"timestamp_input_format": "DD/MM/YYYY", "query_tag": "theirs"}
    connection["extra"]["session_parameters"] |= theirs
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", json.dumps(connection))
    with snowflake.connect("warehouse") as session:
        sent = session._session_parameters
    assert (sent["TIMESTAMP_INPUT_FORMAT"], sent["QUERY_TAG"]) == ("AUTO", "theirs")
    assert "timestamp_input_format" not in sent


def test_a_merge_may_queue_for_longer_than_the_network_timeout(warehouse, emulator, monkeypatch):
    from snowflake.connector import cursor

    fuses = []

    class Timer(cursor._TrackedQueryCancellationTimer):
        def start(self):
            fuses.append(self.interval)
            super().start()

    monkeypatch.setattr(cursor, "_TrackedQueryCancellationTimer", Timer)
    sink = SnowflakeSink(SNOWFLAKE)
    sink.prepare_tables()
    emulator.fault, before = "queued", emulator.faults_served["queued"]
    merging = threading.Thread(target=sink.deliver, args=[attempts(1)])
    merging.start()
    wait_until(lambda: emulator.faults_served["queued"] > before, "the MERGE to queue")
    assert fuses[-1] >= 1800 > snowflake.TIMEOUT
    emulator.fault = None
    merging.join()
    assert landed(warehouse) == 2


def test_a_later_execution_with_the_same_ids_lands_once_and_a_backfill_does_not(warehouse):
    first = attempts(1)
    second = [replace(e, event_time=at(60 + n), status="FAILED") for n, e in enumerate(first)]
    for seq, event in enumerate(second):
        event.seq = seq
    sink = SnowflakeSink(SNOWFLAKE)
    for events in (first, [replace(e, historic=True, event_time=at(30)) for e in first]):
        sink.deliver(events)
    assert landed(warehouse) == 2
    for events in (second, second, first):
        sink.deliver(events)
    assert len(warehouse.query("SELECT DISTINCT audit_id FROM ops.pipeline_audit_log")) == 4
    assert landed(warehouse) == 4


def test_our_deadline_holds_against_a_silent_snowflake(warehouse, emulator):
    sink = SnowflakeSink(SNOWFLAKE)
    sink.prepare_tables()
    sink.session.deadline, sink.session.queue_seconds, emulator.fault = 0.5, 0, "hung"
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
    assert type(sink.session.connection.auth_class).__name__ == "AuthByKeyPair"
    sink.close()
