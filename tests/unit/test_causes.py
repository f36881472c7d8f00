"""Finding the real error, and naming it."""

import asyncio
import re
import subprocess
import sys
import traceback
from types import SimpleNamespace

import pytest
from corpus.score import FAILURES, score
from corpus.score import cause_of as cause_in_corpus
from corpus.score import root_of as root_in_corpus
from hypothesis import given
from hypothesis import strategies as st

from airflow_audit_listener.capture.errors import describe_error
from airflow_audit_listener.causes import children, tracebacks
from airflow_audit_listener.causes.names import cause_of, example_of
from airflow_audit_listener.causes.raised import root_of

BASH = "Bash command failed. The command returned a non-zero exit code 1."
WORDS = st.text("abcdefghijklmnopqrsuvwxyz", min_size=3, max_size=5)


@pytest.mark.parametrize("held_out", [False, True])
def test_the_corpus_is_grouped_as_labelled(held_out):
    assert min(score([one for one in FAILURES if one["held_out"] == held_out])) >= 0.95


def test_no_name_or_example_in_it_holds_a_rows_values_or_a_hash_sign():
    for failure in FAILURES:
        root = root_in_corpus(failure)
        shown = cause_in_corpus(failure) + example_of(root.type_name, root.message)
        assert not re.search(r"#|example\.com|\b(dee|gil|young|soon|cheap|twelve)\b", shown), shown


@given(st.lists(st.tuples(st.ip_addresses(v=4), st.integers(1), st.uuids()), min_size=2))
def test_shards_are_one_cause(shards):
    said = ("shard_{1} at {0}:{1} dropped query {2}".format(*shard) for shard in shards)
    assert len({cause_of("Error", one, "a.py:f") for one in said}) == 1


@given(WORDS, WORDS, st.integers(0, 99), st.integers(0, 99))
def test_missing_tables_are_one_cause_only_if_they_are_one_table(one, other, number, line):
    def cause(table, where):
        said = f'relation "{table}_x{number}" does not exist\nLINE {where}: SELECT {where}'
        return cause_of("UndefinedTable", said, f"a.py:step_{where}")

    assert (cause(one, 1) == cause(other, line)) == (one == other)
    assert f"_x{number}" in cause(one, 1)


@pytest.mark.parametrize(
    "form",
    [
        'violates unique constraint "k"\nDETAIL:  Key (email)=({}) already exists.',
        "Key (a, b)=(1, {}) is duplicated",
        "(1062, \"Duplicate entry '{}' for key 'users.email'\")",
        "100038 (22018): Numeric value '{}' is not recognized",
        '100042 (42P18): Duplicate row detected during DML action\nRow Values: ["{}"]',
        "(psycopg2.Error) failed\n[SQL: INSERT INTO t VALUES ('{}')]",
        "no account for {}@example.com",
    ],
)
@given(WORDS)
def test_a_rows_values_are_in_neither_the_name_nor_the_example(form, word):
    said = form.format(f"zq{word}")
    assert "zq" not in cause_of("Error", said, None) + example_of("Error", said)
    assert cause_of("Error", said, None) == cause_of("Error", form.format("other"), None)


@given(
    st.text()
    | st.lists(
        st.sampled_from(["http://", "'", "Key (", ")=(", "value ", "\n", "table ", "#"])
    ).map("".join)
)
def test_any_message_has_a_short_name_with_no_hash_sign(message):
    assert len(cause_of("E", message, None).encode()) <= 203
    assert "#" not in cause_of("E", message, None)


PIECES = [line for one in FAILURES[::3] for line in one["output"].splitlines()]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=20), max_size=30))
def test_any_output_has_a_cause(lines):
    assert root_of(children.cause_in(lines, "", BASH)).type_name


def explicit():
    try:
        {}["price"]
    except KeyError as error:
        raise RuntimeError("load failed") from error


def implicit():
    try:
        explicit()
    except RuntimeError:
        raise OSError("gave up")  # noqa: B904


def hidden():
    try:
        explicit()
    except RuntimeError:
        raise ValueError("said in my own words") from None


def fallback():
    try:
        {}["cached"]
    except KeyError:
        int("x")


def grouped():
    try:
        implicit()
    except OSError as error:
        inner = ExceptionGroup("inner", [error, TypeError("second")])
    raise ExceptionGroup("outer", [inner, TypeError("third")])


def wrapped_group():
    try:
        grouped()
    except ExceptionGroup as error:
        raise RuntimeError("all failed") from error


def timed_out():
    asyncio.run(asyncio.wait_for(asyncio.Event().wait(), 0.001))


@pytest.mark.parametrize(
    ("fail", "expected", "site"),
    [
        *((one, "KeyError", "explicit") for one in (explicit, implicit, grouped, wrapped_group)),
        (hidden, "ValueError", "hidden"),
        (fallback, "ValueError", "fallback"),
        (timed_out, "TimeoutError", "timed_out"),
    ],
)
def test_the_root_is_the_same_whether_it_is_caught_or_printed(fail, expected, site):
    with pytest.raises((OSError, RuntimeError, ValueError, ExceptionGroup)) as raised:
        fail()
    error = raised.value
    caught = describe_error(error)
    _, chain = tracebacks.last_chain("".join(traceback.format_exception(error)).splitlines())
    printed = root_of(chain)
    assert (caught["error_type"], caught["error_site"]) == (expected, f"test_causes.py:{site}")
    assert (printed.type_name, printed.message, printed.site) == (
        caught["error_type"],
        caught["error_message"],
        caught["error_site"],
    )
    assert f"{type(error).__name__}: {error}" in caught["traceback"]
    assert f"\n{expected}: " in caught["traceback"]


def test_output_that_the_task_captured_itself_is_read():
    command = [sys.executable, "-c", "print('x' * 9_000_000, file=__import__('sys').stderr); 1 / 0"]
    with pytest.raises(subprocess.CalledProcessError) as raised:
        subprocess.run(command, capture_output=True, check=True)
    assert describe_error(raised.value, SimpleNamespace(any=1))["error_type"] == "ZeroDivisionError"
