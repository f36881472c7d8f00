"""Histories whose answers are worked out by hand, in the journal and in the emulator."""

import csv
import io
from dataclasses import replace
from datetime import datetime
from decimal import Decimal

import pytest
from harness.history import append, append_changes, at, loads, rows

from airflow_audit_listener.cli import output
from airflow_audit_listener.incidents.sink import IncidentSink
from airflow_audit_listener.model.changes import Change
from airflow_audit_listener.model.settings import Settings
from airflow_audit_listener.reports import views
from airflow_audit_listener.reports.catalog import REPORTS
from airflow_audit_listener.reports.query import Scope, run_report
from airflow_audit_listener.sinks.snowflake.sink import SnowflakeSink

MARK = {"run_id": "r", "state": "success", "note": "checked by hand"}
CHANGES = [
    Change("mark", at(99, day=8), "fetch", "other", "bob", MARK),
    Change("update_variable", at(day=7), "region"),
]


def window(first, last):
    return {"data_interval_start": at(day=first), "data_interval_end": at(day=last)}


def history():
    # Nine days of "nightly". On day 8, "load" goes from 10 s to 16 s and shard 1 from 100 s to
    # 200 s. "tiny" triples, but by less than a second. Day 0's 500 s lie outside the last seven.
    for day in range(9):
        run, start, last = f"day{day}", at(day=day), day == 8
        yield from rows("nightly", run, "load", start, 500 if day == 0 else 16 if last else 10)
        yield from rows("nightly", run, "tiny", start, 0.75 if last else 0.25)
        yield from rows("nightly", run, "shard", start, 5, map_index=0)
        yield from rows("nightly", run, "shard", start, 200 if last else 100, map_index=1)
    yield from rows("nightly", "open", "load", at(day=9))
    yield from rows("nightly", "open", "novel", at(day=9))

    # One run of 100 s: "wobbly" passes at 40 s on its third try, and "starved" waits 60 s.
    yield from rows("etl", "r", None, at(day=8), 100)
    for number, second in ((1, 0), (2, 15)):
        error = ("Timeout", f"no answer from node {number}")
        yield from rows(
            "etl",
            "r",
            "wobbly",
            at(second, day=8),
            5,
            error=error,
            will_retry=True,
            try_number=number,
            pool="api",
            queued_sec=number,
            run_delay_sec=second,
        )
    yield from rows(
        "etl",
        "r",
        "wobbly",
        at(40, day=8),
        5,
        try_number=3,
        pool="api",
        queued_sec=6,
        run_delay_sec=45,
    )
    yield from rows(
        "etl", "r", "starved", at(60, day=8), 20, pool="small", queued_sec=60, run_delay_sec=60
    )
    start, end = rows(
        "other", "r", "fetch", at(70, day=8), 5, error=("Timeout", "no answer from node 9")
    )
    mark = {"audit_id": "m", "phase": "OVERRIDE", "status": "SUCCESS", "will_retry": None}
    yield from (start, end, replace(end, **mark, event_time=at(99, day=8), actor="bob"))

    # Day 1 is processed twice, day 2 fails, and the last window starts inside the one before.
    for run, (first, last, lag) in enumerate(
        [(0, 1, 60), (1, 2, 60), (1, 2, 9000), (3, 5, 120), (4, 6, 30)]
    ):
        yield from rows("windowed", str(run), None, at(day=last), lag, **window(first, last))
    yield from rows(
        "windowed", "bad", None, at(day=3), 5, error=("TaskFailure", "x"), **window(2, 3)
    )

    # A cron trigger timetable for weekdays. Day 3 is missed, and days 6 and 7 are a weekend.
    for day, due in ((1, 2), (2, 3), (4, 5), (5, 8), (8, 9)):
        times = window(day, day) | {"next_due_at": at(day=due)}
        yield from rows("triggered", str(day), None, at(day=day), 5, **times)

    # Nine weeks of a weekly load, backfilled on day 1. The last is empty.
    sizes = [41_200, 43_000, 45_900, 42_000, 44_000, 43_500, 42_500, 43_000, 0]
    for week, size in enumerate(sizes):
        date = {"logical_date": at(day=7 * (week - 8)), "pool": None}
        yield from loads("weekly", {86400 + week: size}, f"week{week}", **date)


@pytest.fixture
def ask(journal):
    append(list(history()))
    IncidentSink(Settings()).deliver(append([]))

    def ask(name, columns=None, since=None, **scope):
        with journal.connect() as db:
            found = list(run_report(db, name, Scope(since=since or at(), **scope))[1])
        return (
            [tuple(row[column] for column in columns.split()) for row in found]
            if columns
            else found
        )

    return ask


def test_attempts(ask):
    assert ask("attempts", "status actor duration_sec", dags=["other"]) == [("SUCCESS", "bob", 5)]
    assert ask("attempts", "try_number status", task="wobbly") == [
        (3, "SUCCESS"),
        (2, "FAILED"),
        (1, "FAILED"),
    ]
    assert ask("attempts", "task_id status", since=at(day=9)) == [
        ("load", "RUNNING"),
        ("novel", "RUNNING"),
    ]


def test_bottlenecks(ask):
    assert ask("bottlenecks", "task_id share mostly", since=at(90, day=8)) == [
        ("starved", 0.8, "waited")
    ]
    assert ask("bottlenecks", task="wobbly") == []


def test_regressions_look_back_beyond_the_period(ask):
    columns, last_day = "task_id map_index usual_sec ratio compared_with", at(day=8)
    expected = [("shard", 1, 100, 2, 7), ("load", -1, 10, 1.6, 7)]
    assert ask("regressions", columns, since=last_day) == ask("regressions", columns) == expected
    assert ask("regressions", "task_id", since=last_day, factor=1.7) == [("shard",)]
    assert ask("regressions", "task_id", since=last_day, previous=8) == [("shard",)]


def test_running(ask):
    found = ask("running", "task_id usual_sec overdue", since=at(day=20))
    assert found == [("load", round(76 / 7, 3), True), ("novel", None, False)]


@pytest.mark.parametrize("mark", [{"actor": "bob"}, {"details": {"marked": True}}])
def test_a_success_that_a_mark_gave_is_neither_a_duration_nor_a_pass(ask, mark):
    append(rows("nightly", "marked", "load", at(5, day=8), 900, **mark))
    assert ask("running", "usual_sec", task="load") == [(round(76 / 7, 3),)]
    append(rows("etl", "marked", "wobbly", at(day=8), 1, **mark))
    assert ask("flaky", "passes") == [(1,)]


def test_flaky(ask):
    assert ask("flaky", "task_id passes passes_on_retry failed_tries lost_sec") == [
        ("wobbly", 1, 1, 2, 40)
    ]


def test_failures(ask):
    assert ask(
        "failures", "cause example failures final_failures dags latest_task_id first_seen last_seen"
    ) == [
        (
            "Timeout: no answer from node …",
            "Timeout: no answer from node 9",
            3,
            1,
            2,
            "fetch",
            at(5, day=8),
            at(75, day=8),
        )
    ]
    assert ask("failures", "failures", hide_errors_of=["other"]) == [(2,), (1,)]
    assert ask("failures", dags=[]) == []


def test_windows(ask):
    missed = ask("windows", "finding gap_sec", dags=["triggered"])
    assert missed == [("ok", None), ("ok", None), ("gap", 86400), ("ok", None), ("ok", None)]
    columns = "data_interval_start finding gap_sec overlap_sec lag_sec"
    assert ask("windows", columns, dags=["windowed"]) == [
        (at(day=4), "overlap", None, 86400, 30),
        (at(day=3), "gap", 86400, None, 120),
        (at(day=1), "twice", None, None, 60),
        (at(day=0), "ok", None, None, 60),
    ]
    assert ask("windows", "finding", since=at(day=5), dags=["windowed"]) == [("overlap",), ("gap",)]


def test_delays(ask):
    found = ask("delays", "pool attempts avg_queued_sec max_queued_sec avg_delay_sec", dags=["etl"])
    assert found == [("small", 1, 60, 60, 60), ("api", 3, 3, 6, 20)]


def test_changes(ask):
    append_changes(*CHANGES)
    assert ask("changes", "action actor dag_id target status note") == [
        ("mark", "bob", "other", "fetch", "SUCCESS", "checked by hand"),
        ("update_variable", None, None, "region", None, None),
    ]
    for scope in ({"run": "r"}, {"status": ["SUCCESS"]}, {"dags": ["other"]}):
        assert ask("changes", "details", **scope) == [(MARK,)]


def test_run_and_status_narrow_a_report_without_changing_what_it_finds(ask):
    assert ask("attempts", "task_id by_hand", run="r", status=["SUCCESS"]) == [
        ("fetch", True),
        ("starved", False),
        ("wobbly", False),
    ]
    assert ask("attempts", "task_id try_number", status=["FAILED"]) == [
        ("wobbly", 2),
        ("wobbly", 1),
    ]
    for name in ("regressions", "running", "bottlenecks", "volumes"):
        everything = ask(name)
        run_id = everything[0]["run_id"]
        own = [row["task_id"] for row in everything if row["run_id"] == run_id]
        assert [row["task_id"] for row in ask(name, run=run_id)] == own
        assert ask(name, run="none") == []


def test_the_views_agree_with_the_journal_even_if_rows_are_doubled(ask, warehouse):
    sink = SnowflakeSink(Settings(snowflake_conn_id="warehouse"))
    append_changes(*CHANGES)
    sink.deliver([*history(), *(change.event("airflow") for change in CHANGES)])
    sink.send_due(hurried=False)
    for statement in views.statements(sink.warehouse):
        sink.session.execute(statement)
    for table in (table.name for table in sink.warehouse.tables.values()):
        sink.session.execute(f"INSERT INTO {table} SELECT * FROM {table}")
    sink.close()

    def comparable(row):
        def plain(value):
            if isinstance(value, datetime):
                return value.timestamp() or None  # the emulator returns a NULL time as 1970
            return round(float(value), 3) if isinstance(value, int | float | Decimal) else value

        return str(
            {
                name: plain(value)
                for name, value in row.items()
                if name not in ("running_sec", "details")
            }
        )

    for name in REPORTS:
        theirs = warehouse.query(f"SELECT * FROM ops.pipeline_{name}")
        assert theirs
        assert sorted(map(comparable, theirs)) == sorted(map(comparable, ask(name))), name


def test_output_is_safe_in_spreadsheets_and_terminals():
    found = [
        {"text": "=HYPERLINK(1)", "number": -1},
        {"text": "[red]\x1b]0;x\x07" + "y" * 300, "number": 2},
    ]
    sheet, table = io.StringIO(), io.StringIO()
    output.write(sheet, "csv", ["text", "number"], found, "")
    output.write(table, "table", ["text", "number"], found, "")
    assert list(csv.reader(io.StringIO(sheet.getvalue())))[1] == ["'=HYPERLINK(1)", "-1"]
    assert "[red]" in table.getvalue()
    assert "\x1b" not in table.getvalue()
    assert max(map(len, table.getvalue().splitlines())) <= 100
