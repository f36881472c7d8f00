"""Which statements write, and how many rows."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_audit_listener.capture.statements import summarise
from airflow_audit_listener.host.runtime.lineage import Ran
from airflow_audit_listener.model.notes import Note
from airflow_audit_listener.reconciler.handovers import columns


@pytest.mark.parametrize(
    ("sql", "verb", "on_postgres", "on_snowflake"),
    [
        ("-- load; it\n/* all */ insert into t values ('a;b');", "INSERT", [7], [7]),
        ("UPDATE t SET a = 1", "UPDATE", [7], [7]),
        ("WITH s AS (SELECT 1) INSERT INTO t SELECT * FROM s", "INSERT", [7], [7]),
        ("WITH s AS (SELECT replace(a, 'insert') FROM t FOR UPDATE) SELECT 1", "SELECT", [], []),
        ("WITH s AS (INSERT INTO t VALUES (1) RETURNING a) SELECT 1", "SELECT", [None], [None]),
        ("(SELECT 'INSERT INTO t')", "SELECT", [], []),
        ("DELETE FROM t", "DELETE", [], []),
        ("CREATE TABLE t (a INT GENERATED ALWAYS AS IDENTITY)", "CREATE", [], []),
        ("CREATE OR REPLACE VIEW v AS SELECT 1 FROM TABLE(f()) AS x", "CREATE", [], []),
        ("CREATE OR REPLACE TEMP TABLE t AS SELECT 1", "CREATE", [7], [None]),
        ("CREATE FUNCTION f() AS $b$ BEGIN; INSERT INTO t VALUES (1); END $b$", "CREATE", [], []),
        ("COPY t FROM STDIN", "COPY", [7], [None]),
        ("COPY (SELECT 1 FROM t) TO STDOUT", "COPY", [], []),
        ("CALL load()", "CALL", [None], [None]),
        ("TRUNCATE t; INSERT INTO t VALUES (1)", "INSERT", [7], [7]),
        ("BEGIN; INSERT INTO t VALUES (1); COMMIT", "COMMIT", [None], [None]),
        ("", "", [], []),
    ],
)
def test_what_a_statement_writes(sql, verb, on_postgres, on_snowflake):
    for conn_type, expected in (("postgres", on_postgres), ("snowflake", on_snowflake)):
        (statement,), written = summarise([Ran(sql, 7, None, 1, conn_type)])
        assert (statement["verb"], written) == (verb, expected)


def test_repeats_are_multiplied_and_made_up_counts_are_left_out():
    jobs = [Ran("INSERT", 2, "q", 3, None), Ran("DROP TABLE t", 1, None, 1, None)]
    statements = [{"verb": "INSERT", "rows": 2, "query_id": "q", "times": 3}, {"verb": "DROP"}]
    assert summarise([*jobs, Ran("MERGE", None, None, 1, None)]) == (
        [*statements, {"verb": "MERGE"}],
        [6, None],
    )


@given(st.text(), st.text())
def test_nothing_of_the_text_is_kept_but_the_verb(before, after):
    (statement,), _ = summarise([Ran(f"{before}'SECRET'{after}", 1, None, 1, None)])
    assert statement.keys() <= {"verb", "rows"}
    assert "'" in before or "SECRET" not in statement["verb"]


@pytest.mark.parametrize(
    ("notes", "succeeded", "expected"),
    [
        ([Note("end")], True, None),
        ([Note("end", rows=0)], True, 0),
        ([Note("end", rows=5)], False, None),
        ([Note("pause", rows=5), Note("end", rows=2)], True, 7),
        ([Note("pause", rows=5)], True, None),
        ([Note("pause", has_uncounted_rows=True), Note("end", rows=2)], True, None),
        *(([Note("end", rows=5, details={"facts": {"rows": n}})], True, 0) for n in (0, "0", 0.0)),
        *(
            ([Note("end", rows=5, details={"facts": {"rows": n}})], True, 5)
            for n in (-1, True, [1])
        ),
    ],
)
def test_unknown_is_null_and_what_was_recorded_wins(notes, succeeded, expected):
    assert columns(notes, succeeded=succeeded)["rows_written"] == expected
