"""Snowpipe Streaming, against snowduck behind our proxy."""

import json
import math
import random
from collections import Counter
from dataclasses import replace
from datetime import timedelta

import pytest
from harness.carrier import Carrier, read_health
from harness.history import append, append_changes, at, attempts, rows, run_of
from hypothesis import given
from hypothesis import strategies as st

from airflow_audit_listener.host.database import engine
from airflow_audit_listener.host.runtime import snowflake
from airflow_audit_listener.journal import cursors, events, lease, migrate, schema
from airflow_audit_listener.model.changes import Change
from airflow_audit_listener.model.events import now
from airflow_audit_listener.model.settings import Settings, parse_settings
from airflow_audit_listener.model.streams import Status, Stream
from airflow_audit_listener.sinks.snowflake import sink, snowpipe, streaming
from airflow_audit_listener.sinks.snowflake.sink import SnowflakeSink

from .test_seals import LOG, history, prune, resend, verify

MERGE = Settings(snowflake_conn_id="warehouse", snowflake_flush_interval=0)
STREAMING = Settings(snowflake_conn_id="warehouse", snowflake_ingest="streaming")


@pytest.fixture
def pipe(journal, emulator, warehouse, monkeypatch):
    monkeypatch.setenv(*warehouse.key_pair_env.popitem())
    monkeypatch.setattr(sink, "_POLL_SECONDS", 0.02)
    emulator.snowpipe.commit_seconds = 0.05
    emulator.snowpipe.appended.clear()
    yield emulator.snowpipe
    emulator.snowpipe.answers_json = False
    emulator.snowpipe.commit()


def leader(settings=STREAMING):
    return Carrier("snowflake", lease.claim("me", now()), settings)


@pytest.fixture
def carrier(pipe):
    """In its steady state."""
    append(attempts(1, "first"))
    carrier = leader()
    assert carrier.flush().last_error is None
    pipe.appended.clear()
    return carrier


def offer(carrier):
    """One step of a round, with no acknowledgement, as if the courier were then killed."""
    with engine().connect() as db:
        page = events.after(db, cursors.read_all(db)["snowflake"].acked_seq, 2000)
    own = carrier.delivery._sink = carrier.delivery._sink or carrier.delivery._build()
    return own.deliver(page)


def runs_in(warehouse):
    found = warehouse.query(f"SELECT audit_id, run_id FROM {LOG}")
    assert len({row["audit_id"] for row in found}) == len(found)
    return Counter(row["run_id"] for row in found)


def dump():
    with engine().connect() as db:
        return {table: db.execute(table.select()).all() for table in schema.metadata.sorted_tables}


def restore(tables):
    with engine().begin() as db:
        for table, kept in tables.items():
            db.execute(table.delete())
            if kept:
                db.execute(table.insert(), [row._asdict() for row in kept])


def test_all_five_tables_are_streamed_with_no_sql_and_hold_what_merge_writes(
    carrier, pipe, warehouse, emulator, dags_stay
):
    before, incidents = emulator.sql_requests, Carrier("incidents", carrier.term)
    append(history() + run_of("d", 7, at(), {"a": "boom", "b": "boom"}))
    append_changes(Change("pause", at(9), "d", "d", "bob"))
    incidents.round()
    carrier.flush()
    append(run_of("d", 8, at(60), {"a": None}))  # changes the incident, but not its row
    incidents.round()
    assert carrier.flush().condition == "ok"
    assert emulator.sql_requests == before
    assert (set(pipe.appended.values()), verify()) == ({1}, [])

    names = ("audit", "run", "change", "incident", "seal")
    queries = [f"SELECT * EXCLUDE loaded_at FROM ops.pipeline_{n}_log ORDER BY 1" for n in names]
    streamed = list(map(warehouse.query, queries))
    assert all(streamed)
    assert not warehouse.query(f"SELECT 1 FROM {LOG} WHERE loaded_at IS NULL")
    resend(carrier)
    assert list(map(warehouse.query, queries)) == streamed
    warehouse.script(f"DELETE FROM ops.pipeline_{name}_log" for name in names)
    resend(carrier)
    assert list(map(warehouse.query, queries)) == streamed
    assert set(pipe.appended.values()) == {1}


def test_the_cursor_waits_for_the_commit_and_later_rows_do_not(carrier, pipe, warehouse):
    pipe.commit_seconds = math.inf
    append(attempts(1, "early"))
    assert (offer(carrier).settled, pipe.held) == (0, 2)
    append(attempts(2, "late"))
    assert (offer(carrier).settled, pipe.held) == (0, 6)
    pipe._commit(*pipe._held.pop(0)[1:])
    assert offer(carrier).settled == 2
    pipe.commit()
    assert carrier.round().pending == 0
    assert (runs_in(warehouse)["late"], set(pipe.appended.values())) == (4, {1})


@pytest.mark.parametrize("is_committed", [True, False])
def test_a_new_leader_fences_the_old_and_resumes_from_the_offset(
    carrier, pipe, warehouse, emulator, is_committed
):
    pipe.commit_seconds, merges = math.inf, len(emulator.merges)
    append(attempts(2))
    offer(carrier)
    if is_committed:
        pipe.commit()
    offer(successor := leader())
    append(attempts(1, "later"))
    with pytest.raises((lease.LeaseLost, snowpipe.StreamingError)):
        offer(carrier)
    pipe.commit_seconds = 0
    assert successor.flush().condition == "ok"
    assert runs_in(warehouse) == {"first": 2, "r": 4, "later": 2}
    assert (max(pipe.appended.values()), len(emulator.merges)) == (2 - is_committed, merges)
    assert verify() == []


@pytest.mark.parametrize("fault", ["reply lost", "throttled", "server error", "login expired"])
def test_a_fault_is_named_and_then_costs_no_row_and_no_sql(
    carrier, warehouse, emulator, monkeypatch, fault
):
    monkeypatch.setattr(snowpipe.Snowpipe._request.retry, "sleep", lambda _: None)
    append(attempts(3))
    emulator.fault, before = fault, emulator.sql_requests
    state = carrier.round()
    assert (state.pending, state.condition) == (6, "failing")
    assert "Snowpipe Streaming answered" in state.last_error
    emulator.fault = None
    assert (carrier.round().condition, emulator.sql_requests) == ("ok", before)
    assert (runs_in(warehouse)["r"], verify()) == (6, [])


def test_an_expired_token_and_a_brief_429_are_no_failure(carrier, pipe, emulator, monkeypatch):
    def relent(_):
        emulator.fault = None

    monkeypatch.setattr(snowpipe.Snowpipe._request.retry, "sleep", relent)
    pipe.tokens.clear()
    emulator.fault, pipe.answers_json = "throttled", True
    append(attempts(1))
    state = carrier.round()
    assert (state.pending, state.failures, emulator.fault) == (0, 0, None)


def test_an_append_that_is_never_committed_is_named_and_made_again(
    carrier, pipe, warehouse, monkeypatch
):
    pipe.commit_seconds = math.inf
    append(attempts(1))
    with monkeypatch.context() as patch:
        patch.setattr(streaming, "COMMIT_LIMIT", timedelta())
        assert "committed nothing" in carrier.round().last_error
    offer(carrier)
    pipe.commit()
    assert (carrier.round().condition, runs_in(warehouse)["r"]) == ("ok", 2)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_dropped_row_is_named_found_and_mended(carrier, pipe, warehouse, emulator, is_killed):
    emulator.poison = "too-long"
    append([*attempts(2), *rows("d", "r", "odd", at(), hostname="too-long")], is_open=False)
    if is_killed:
        offer(carrier)
        pipe.commit()
        carrier = leader()
    carrier.flush()
    (problem,) = (one for one in read_health().problems() if "snowflake" in one)
    assert "dropped 1 of 5 rows (String is too long)" in problem
    assert [(one.what, one.row["task_id"]) for one in verify()] == [("set aside", "odd")]
    resend(carrier)
    assert (carrier.round().set_aside, len(verify())) == (1, 1)
    emulator.poison = None
    resend(carrier)
    assert (carrier.round().set_aside, runs_in(warehouse)["r"]) == (0, 5)
    assert (prune(), verify()) == (7, [])


def test_a_dropped_seal_is_merged_and_logged(carrier, pipe, emulator, monkeypatch, caplog):
    commit = pipe._commit

    def drop_seals(path, params, held):
        emulator.poison = "seal_number"
        commit(path, params, held)
        emulator.poison = None

    monkeypatch.setattr(pipe, "_commit", drop_seals)
    append(attempts(1))
    assert (carrier.flush().condition, verify()) == ("ok", [])
    assert "pipeline_seal_log are merged instead" in caplog.text


@pytest.mark.parametrize("is_committed", [True, False])
def test_switching_either_way_with_rows_pending(carrier, pipe, warehouse, is_committed):
    pipe.commit_seconds = math.inf
    append(attempts(2, "streamed"))
    offer(carrier)
    if is_committed:
        pipe.commit()
    (merging := leader(MERGE)).round()
    pipe.commit_seconds = 0
    append(attempts(2, "merged"))
    offer(merging)
    append(attempts(2, "pending"))
    assert leader().flush().condition == "ok"
    assert runs_in(warehouse) == {"first": 2, "streamed": 4, "merged": 4, "pending": 4}
    assert (prune(), verify()) == (14, [])


def test_merge_takes_over_from_a_streaming_that_no_longer_works(carrier, warehouse, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", warehouse.env["AIRFLOW_CONN_WAREHOUSE"])
    append(attempts(1))
    assert (merging := leader(MERGE)).round().pending == 2
    monkeypatch.setattr(streaming, "now", lambda: now() + streaming.COMMIT_LIMIT)
    assert (merging.round().pending, runs_in(warehouse)["r"]) == (0, 2)


def test_after_a_restore_nothing_is_skipped_or_doubled(carrier, pipe, warehouse):
    append(attempts(1, "pending"))
    backup, again = dump(), attempts(1, "again")
    append(attempts(5, "lost") + again)
    carrier.flush()
    restore(backup)
    append(attempts(1, "new"))
    leader().flush()
    append([replace(event, event_time=at(600)) for event in again])
    assert leader().flush().condition == "ok"
    assert runs_in(warehouse) == {"first": 2, "pending": 2, "lost": 10, "again": 4, "new": 2}
    assert {one.row.get("run_id") for one in verify()} == {"lost", "again", None}


@pytest.mark.parametrize("most_taken", [100, 1])
def test_a_journal_that_is_made_again_is_not_skipped(carrier, warehouse, monkeypatch, most_taken):
    monkeypatch.setattr(streaming, "_MOST_TAKEN", most_taken)
    append(attempts(3, "unfinished"))
    carrier.flush()
    schema.metadata.drop_all(engine())
    with engine().begin() as db:
        db.exec_driver_sql("DROP TABLE audit_alembic_version")
    migrate.upgrade()
    append(attempts(1, "new") + attempts(3, "unfinished"))
    assert leader().flush().condition == "ok"
    assert runs_in(warehouse) == {"first": 2, "unfinished": 6, "new": 2}


def test_a_backfill_of_what_was_pruned_doubles_nothing(carrier, warehouse):
    assert prune() == 2
    append(attempts(1, "first", source="backfill", historic=True) + attempts(1))
    carrier.flush()
    assert (runs_in(warehouse), verify()) == ({"first": 2, "r": 2}, [])


def test_a_role_that_may_only_insert_streams_and_takes_up_a_new_column(pipe, warehouse, emulator):
    SnowflakeSink(MERGE).prepare_tables()
    warehouse.query(f"ALTER TABLE {LOG} DROP COLUMN owner")
    emulator.fault, carrier = "may not alter", leader()
    append(history())
    assert carrier.round().owed
    before = emulator.sql_requests
    append(history("later"))
    offer(carrier)
    pipe.commit()
    assert emulator.sql_requests == before
    emulator.fault = None
    assert (leader().flush().owed, verify()) == ([], [])


def test_a_dropped_table_is_made_again(carrier, pipe, warehouse):
    warehouse.query(f"DROP TABLE {LOG}")
    pipe._tables.clear()
    append(attempts(1))
    assert "404" in carrier.round().last_error
    assert (carrier.round().condition, runs_in(warehouse)) == ("ok", {"r": 2})


def test_a_page_is_cut_into_appends_that_the_service_takes(carrier, pipe, warehouse, monkeypatch):
    monkeypatch.setattr(streaming, "MAX_BYTES", 1500)
    pipe.commit_seconds = math.inf
    append(attempts(5))
    offer(carrier)
    assert len(pipe._held) > 2
    pipe._commit(*pipe._held.pop(0)[1:])
    offer(successor := leader())
    pipe.commit_seconds = 0
    assert (successor.round().pending, runs_in(warehouse)["r"]) == (0, 10)


def test_the_check_fences_nobody_and_explains_a_password(carrier, warehouse, monkeypatch):
    assert SnowflakeSink(STREAMING).check().startswith("can stream")
    append(attempts(1))
    assert carrier.round().failures == 0
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", warehouse.env["AIRFLOW_CONN_WAREHOUSE"])
    with pytest.raises(PermissionError, match=r"needs a key pair.* logs in by password"):
        SnowflakeSink(STREAMING).check()


def test_the_connections_proxy_is_used(warehouse, monkeypatch):
    connection = json.loads(warehouse.env["AIRFLOW_CONN_WAREHOUSE"])
    connection["extra"] |= {"proxy_host": "127.0.0.1", "proxy_port": 9}
    # Airflow may mask these in every later test, so they are no common words.
    connection["extra"] |= {"proxy_user": "gatekeeper", "proxy_password": "a@b"}
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", json.dumps(connection))
    assert snowflake.proxies("warehouse") == {"https": "http://gatekeeper:a%40b@127.0.0.1:9"}


def test_the_option_as_people_type_it():
    assert parse_settings({"snowflake_ingest": ' "Streaming" '}.get).snowflake_ingest == "streaming"
    (problem,) = parse_settings({"snowflake_ingest": "stream"}.get).problems.values()
    assert "merge or streaming" in problem


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(n, marks=pytest.mark.breadth) for n in range(2, 9))]
)
def test_any_order_of_kills_switches_and_resends_lands_each_row_once(
    carrier, pipe, warehouse, emulator, seed
):
    chance, pipe.commit_seconds, count = random.Random(seed), math.inf, 20
    for number in range(count):
        append(attempts(1, f"r{number}") + rows("d", f"r{number}", None, at(), 1))
        step = chance.choice(["commit", "commit", "leader", "switch", "round", "resend", "lose"])
        if step == "commit":
            pipe.commit()
        elif step in ("leader", "switch"):
            carrier = leader(MERGE if step == "switch" else STREAMING)
        elif step == "resend":
            with lease.writing(None) as db:
                cursors.offer_again(db, "snowflake")
        else:
            pipe.commit_seconds = 0
            emulator.fault = "append's reply lost" if step == "lose" else None
            carrier.round()
            pipe.commit_seconds, emulator.fault = math.inf, None
        offer(carrier)
    pipe.commit_seconds = 0
    assert carrier.flush().condition == "ok"
    assert (runs_in(warehouse).total(), verify()) == (2 * count + 2, [])


@given(st.integers(0, 8), st.integers(0, 8), st.booleans())
def test_a_stream_accounts_for_each_row_that_it_appended(count, through, has_dropped):
    appended = [f"id{number}" for number in range(count)]
    stream = Stream("attempts", "", "before", 3, now(), list(appended))
    is_ours = stream.follow(Status(f"id{through}", 3 + has_dropped, "bad"))
    assert is_ours == (through < count)
    assert [*stream.committed, *stream.in_flight] == appended
    assert [bool(fault) for fault in stream.committed.values()] == [has_dropped] * (
        is_ours * (through + 1)
    )
