"""Seals and `verify`, against the emulator. Every statement that is said to mend is run."""

import json
import re
from dataclasses import replace
from datetime import timedelta, timezone
from uuid import uuid4

import pytest
from harness.carrier import Carrier
from harness.history import append, append_changes, at, attempts, rows
from hypothesis import given
from hypothesis import strategies as st
from rich.progress import Progress

from airflow_audit_listener.changes.clerk import Clerk
from airflow_audit_listener.host.database import engine
from airflow_audit_listener.journal import cursors, lease, retention, schema, seals
from airflow_audit_listener.model.changes import Change
from airflow_audit_listener.model.events import now
from airflow_audit_listener.model.seals import Period, Seal, Tally, add_up, plain, plain_json
from airflow_audit_listener.model.settings import Settings
from airflow_audit_listener.sinks.snowflake.sink import SnowflakeSink
from airflow_audit_listener.verification import archive, windows

SNOWFLAKE = Settings(snowflake_conn_id="warehouse")
LOG, RUNS = "ops.pipeline_audit_log", "ops.pipeline_run_log"
CHANGES, SEALS = "ops.pipeline_change_log", "ops.pipeline_seal_log"
AWKWARD = "it's \\ $1 &x \n é 🙂"
FAILURE = "task_id = 'breaks' AND phase = 'END'"


@pytest.fixture
def carrier(term, warehouse):
    return Carrier("snowflake", term, SNOWFLAKE)


def history(run_id="r", day=0, **fields):
    start = at(0.123456, day=day)
    breaks = rows("d", run_id, "breaks", start, 1.000001, error=("E", AWKWARD), **fields)
    breaks[1].details |= {"facts": {"z": 0.1 + 0.2, "a": [1.0, 1e22, None, AWKWARD]}}
    passes = rows("d", run_id, "t", start + timedelta(hours=5), 2.5, owner="ana", **fields)
    return breaks + passes + rows("d", run_id, None, start, 18003.0, **fields)


@pytest.fixture
def sealed(carrier, monkeypatch):
    monkeypatch.setattr(windows, "_ROWS", 3)
    append(history() + history("later", day=1))
    append_changes(Change("pause", at(9), "d", "d", "bob"), Change("create_pool", at(10), "p"))
    assert carrier.flush().condition == "ok"


def verify(settings=SNOWFLAKE, since=None, kept=None, notes=None):
    progress, notes = Progress(disable=True), [] if notes is None else notes
    return list(archive.differences(settings, since or at(day=-9), kept, progress, notes))


def prune():
    return sum(iter(lambda: retention.prune(now()), 0))


def resend(carrier):
    with lease.writing(None) as db:
        cursors.offer_again(db, "snowflake")
    carrier.flush()


def mend(warehouse, found):
    warehouse.script(line for one in found for line in one.mend.splitlines())


def copy(table, where, **edits):
    replaced = ", ".join(f"{value} AS {name}" for name, value in edits.items())
    edited = f"REPLACE ({replaced})" if edits else ""
    return f"INSERT INTO {table} SELECT * {edited} FROM {table} WHERE {where}"


FIRST = f"run_id = 'r' AND {FAILURE}"
EDITS = {
    "status": f"UPDATE {LOG} SET status = 'SUCCESS' WHERE {FIRST}",
    "actor": f"UPDATE {CHANGES} SET actor = 'alice' WHERE action = 'pause'",
    "dag_id": f"UPDATE {RUNS} SET dag_id = 'x' WHERE run_id = 'r' AND phase = 'END'",
    "duration_sec": f"UPDATE {LOG} SET duration_sec = 1.000002 WHERE {FIRST}",
    "error_message": f"UPDATE {LOG} SET error_message = NULL WHERE {FIRST}",
    "details": f"UPDATE {LOG} SET details = PARSE_JSON('{{}}') WHERE {FIRST}",
    "event_time": f"UPDATE {LOG} SET event_time = DATEADD(day, 1, event_time) WHERE {FIRST}",
    "deployment": f"UPDATE {LOG} SET deployment = 'other' WHERE {FIRST}",
}
FORGERY = copy(LOG, FIRST, audit_id="'forged'", status="'SUCCESS'")


def test_while_the_journal_has_a_row_any_edit_is_named_and_mended(sealed, warehouse):
    assert verify() == []
    for column, statement in EDITS.items():
        warehouse.query(statement)
        (found,) = verify()
        assert (found.what, found.detail.split()[0]) == ("differs in Snowflake", column)
        mend(warehouse, [found])
    assert verify() == []


def test_rows_that_are_deleted_doubled_or_inserted_are_named_and_mended(sealed, warehouse):
    undated = copy(RUNS, "run_id = 'r' AND phase = 'END'", audit_id="NULL", event_time="NULL")
    warehouse.script(
        [
            FORGERY,
            undated,
            f"DELETE FROM {CHANGES} WHERE action = 'create_pool'",
            copy(LOG, f"run_id = 'later' AND {FAILURE}"),
        ]
    )
    found = verify()
    assert [(one.what.split()[0], one.table, one.row.get("run_id")) for one in found] == [
        ("inserted", LOG, "r"),
        ("doubled", LOG, "later"),
        ("inserted", RUNS, "r"),
        ("not", CHANGES, None),
    ]
    mend(warehouse, found)
    assert verify() == []


def test_after_pruning_the_table_and_day_are_named(sealed, warehouse):
    assert (prune(), verify()) == (14, [])
    deleted = f"DELETE FROM {LOG} WHERE run_id = 'later' AND task_id = 't'"
    warehouse.script([EDITS["status"], EDITS["actor"], EDITS["dag_id"], deleted])
    assert [(one.table, one.day, one.detail) for one in verify()] == [
        (LOG, "2026-03-01", "edited"),
        (LOG, "2026-03-02", "2 rows too few"),
        (RUNS, "2026-03-01", "edited"),
        (CHANGES, "2026-03-01", "edited"),
    ]
    assert [one.day for one in verify(since=at(7200, day=1))] == ["2026-03-02"]

    assert list(archive.accepting(iter(verify()), SNOWFLAKE, "a restore", [])) == []
    assert verify() == []
    with engine().connect() as db:
        (accepted,) = db.execute(schema.event.select()).all()
    assert (accepted.action, accepted.details) == ("accept", {"note": "a restore"})


def test_after_pruning_a_double_and_a_lone_forgery_are_still_named(sealed, warehouse):
    prune()
    warehouse.script([FORGERY, copy(LOG, f"run_id = 'later' AND {FAILURE}")])
    found = verify()
    assert [(one.what, one.row["status"]) for one in found] == [
        ("inserted in Snowflake", "SUCCESS"),
        ("doubled in Snowflake", "FAILED"),
    ]
    mend(warehouse, found)
    assert verify() == []


def test_rewriting_the_seals_hides_nothing(sealed, warehouse):
    with engine().connect() as db:
        kept = seals.latest(db).digest
    prune()
    warehouse.script([EDITS["status"], f"UPDATE {SEALS} SET audit_id = 'rewritten'"])
    found = verify(kept=kept)
    assert [(one.what.split()[0], one.table) for one in found] == [
        ("not", SEALS),
        ("inserted", SEALS),
        ("differs", LOG),
    ]
    mend(warehouse, found)
    assert [one.table for one in verify()] == [LOG]

    with lease.writing(None) as db:
        db.execute(schema.seal.update().values(tallies={}))
    assert verify()[0].what == "the chain is broken"
    assert "no seal 00" in verify(kept="00")[1].detail


def test_nothing_is_pruned_before_it_is_sealed_and_seals_are_few(carrier, monkeypatch):
    carrier.delivery._settings = replace(SNOWFLAKE, snowflake_flush_interval=0)
    for run_id in "abc":
        append(history(run_id))
        carrier.round()
    with engine().connect() as db:
        assert (seals.latest(db, seals.IS_CLOSED).id, seals.latest(db).id) == (1, 2)
    assert (prune(), verify()) == (6, [])
    monkeypatch.setattr(seals, "now", lambda: now() + seals.INTERVAL)
    carrier.round()
    assert (prune(), verify()) == (12, [])


def test_what_is_in_order_raises_no_alarm(sealed, carrier, warehouse, emulator):
    resend(carrier)
    prune()
    for _ in range(2):  # of what was pruned, and of what we never saw
        made_again = {"source": "backfill", "historic": True}
        append(history(**made_again) + history("old", day=-5, **made_again))
        carrier.flush()
        assert verify() == []
        prune()

    emulator.poison = "too-long"
    append(attempts(2, "late") + rows("d", "late", "odd", at(), hostname="too-long"), is_open=False)
    assert (carrier.flush().set_aside, [one.what for one in verify()]) == (1, ["set aside"])
    emulator.poison = None
    carrier.flush(replay=True)

    append(history("unacknowledged"))
    with engine().connect() as db:
        SnowflakeSink(SNOWFLAKE).deliver(cursors.newest(db, 0, 6))
    assert verify() == []
    warehouse.script(
        [
            copy(LOG, FIRST, audit_id="'theirs'", deployment="'staging'"),
            f"ALTER TABLE {LOG} ADD COLUMN team VARCHAR",
            f"UPDATE {LOG} SET team = 'a'",
        ]
    )
    resend(carrier)
    prune()
    assert verify(notes=(notes := [])) == []
    assert notes == ["Not checked, of deployment staging: 1 row."]


@pytest.fixture
def unsealed(carrier):
    old = append(history())
    SnowflakeSink(SNOWFLAKE).deliver(old)
    with lease.writing(None, unsealed=None, first_sealed_seq=None) as db:
        cursors.change(db, "snowflake", acked_seq=old[-1].seq)


def test_rows_from_before_seals_are_unsealed_and_not_wrong(unsealed, carrier, warehouse):
    assert verify() == []
    append(history("new", day=1))
    carrier.flush()
    assert (verify(notes=(notes := [])), notes) == (
        [],
        ["Unsealed, from before there were seals: 6 rows."],
    )
    warehouse.query(f"DELETE FROM {LOG} WHERE {FIRST}")
    assert [one.what for one in verify()] == ["not in Snowflake"]
    resend(carrier)
    prune()
    warehouse.query(FORGERY.replace("AS status", "AS status, CURRENT_TIMESTAMP() AS loaded_at"))
    assert [one.row["audit_id"] for one in verify()] == ["forged"]


def test_an_unsealed_row_that_is_mended_is_sealed_from_then_on(unsealed, carrier, warehouse):
    append(history("new", day=1))
    carrier.flush()
    warehouse.query(EDITS["status"])
    (found,) = verify()
    mend(warehouse, [found])
    assert "flush --resend" in found.mend
    resend(carrier)
    prune()
    assert verify() == []
    warehouse.query(EDITS["status"])
    assert [one.detail for one in verify()] == ["edited"]


def test_a_role_that_may_only_insert_keeps_todays_rows_flowing(carrier, warehouse, emulator):
    SnowflakeSink(SNOWFLAKE).prepare_tables()
    warehouse.script(
        [f"ALTER TABLE {LOG} DROP COLUMN owner", f"DROP TABLE {CHANGES}", f"DROP TABLE {SEALS}"]
    )
    emulator.fault = "may not alter"
    append_changes(Change("pause", at(9), "d", "d", "bob"))
    append(history())
    state = carrier.flush()
    assert (state.last_error, state.set_aside, state.pending) == (None, 0, 1)
    assert (len(warehouse.query(f"SELECT 1 FROM {LOG}")), verify(), prune()) == (4, [], 6)
    with pytest.raises(Warning, match="ADD COLUMN IF NOT EXISTS owner"):
        SnowflakeSink(SNOWFLAKE).check()

    emulator.fault = None
    warehouse.script(one for one in state.owed if not one.startswith("GRANT"))
    emulator.fault = "may not alter"
    append(history("later"))
    own = carrier.delivery._sink
    own.flush_interval, own._prepared_at = 0, -900  # an interval has passed
    state = carrier.round()
    assert (state.owed, state.pending, verify()) == ([], 0, [])
    assert [row["actor"] for row in warehouse.query(f"SELECT actor FROM {CHANGES}")] == ["bob"]
    assert len(warehouse.query(f"SELECT 1 FROM {SEALS}")) == 1


def test_an_end_lands_and_is_sealed_whatever_became_of_its_start(carrier, warehouse):
    (start,) = append(rows("d", "r", "t", at()))
    start = replace(start, is_tallied=True, digits={"pool": None})
    append([replace(start, audit_id="end", phase="END")], is_open=False)
    carrier.flush()
    assert [row["pool"] for row in warehouse.query(f"SELECT pool FROM {LOG}")] == ["default"] * 2
    assert (prune(), verify()) == (2, [])


@pytest.mark.one_version
def test_a_change_that_may_be_found_again_is_not_pruned_and_sealed_twice(airflow, carrier, term):
    airflow.insert("dag_version", id=uuid4(), dag_id="d", version_number=1, created_at=now())
    for _ in range(2):
        Clerk(SNOWFLAKE).look(term, hurried=True)
        carrier.flush()
        prune()
    assert verify() == []
    with lease.writing(None, changes_seen_at=now() + timedelta(minutes=1)):
        pass
    assert (prune(), verify()) == (1, [])


def test_a_hand_made_table_with_coarser_types_raises_no_alarm(carrier, warehouse):
    columns = "event_time TIMESTAMP_NTZ, duration_sec NUMBER(10,2), try_number VARCHAR(5)"
    warehouse.script(["CREATE SCHEMA ops", f"CREATE TABLE {LOG} ({columns})"])
    append(history())
    carrier.flush()
    assert (verify(), prune(), verify()) == ([], 6, [])


NUMBERS = st.floats(allow_nan=False, allow_infinity=False, min_value=-1e300, max_value=1e300)


@given(st.dictionaries(st.text(), NUMBERS | st.integers() | st.text() | st.none()))
def test_the_way_that_snowflake_prints_a_variant_changes_nothing(details):
    """It sorts the keys, keeps a plain decimal exactly, and prints 16 digits of a double."""

    def printed(value):
        text = json.dumps(value, ensure_ascii=False)
        if not isinstance(value, float):
            return text
        return f"{value:.15e}" if "e" in text else re.sub(r"\.0$", "", text)

    pairs = (f"\n  {printed(key)}: {printed(details[key])}" for key in sorted(details))
    assert plain({"details": details})["details"] == plain_json(f"{{{','.join(pairs)}\n}}")


@given(st.integers(-720, 720), st.integers(0, 10**13))
def test_time_zones_and_the_last_bits_of_a_float_change_nothing(offset, microseconds):
    seconds, zone = microseconds / 1e6, timezone(timedelta(minutes=offset))
    theirs = {"at": at(seconds).astimezone(zone), "sec": float(f"{seconds:.15g}") * (1 + 2**-52)}
    assert plain(theirs) == plain({"at": at(seconds), "sec": seconds})


@given(st.lists(st.integers(), unique=True, min_size=1), st.randoms())
def test_a_tally_does_not_depend_on_which_seal_took_which_row(numbers, random):
    period = Period("runs", "2026-03-01", "our site")

    def total(some):
        chain = [Seal(id=n, deployment="", last_seq=0) for n in range(3)]
        for number in some:
            random.choice(chain).add({period: Tally.of("secret", {"n": number})})
        return add_up(chain)[period]

    assert total(numbers) == total(random.sample(numbers, len(numbers)))
    assert total(numbers) != total([max(numbers) + 1, *numbers[1:]])
