"""Redaction and limits."""

import json
import sys
import threading
from collections import namedtuple
from dataclasses import dataclass
from importlib import import_module
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_audit_listener.capture.errors import describe_error
from airflow_audit_listener.capture.values import Reader
from airflow_audit_listener.host import secrets
from airflow_audit_listener.host.secrets import DROPPED, redact
from airflow_audit_listener.model.notes import MAX_BYTES, Note
from airflow_audit_listener.plumbing.text import fit, one_line, without_split_words

SECRET = "§ecret-§§§-value-§"
PHRASE = "§orrect horse\n§attery"
COLOURS = st.sampled_from(["", "\x1b[m", "\x1b[01;31m\x1b[K"])
ANY_TEXT = st.text(st.characters(exclude_categories=(), exclude_characters="§"))
ANY_DATA = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | ANY_TEXT
    | st.binary()
    | st.just(SECRET),
    lambda inner: st.lists(inner) | st.dictionaries(ANY_TEXT | st.just(SECRET), inner),
    max_leaves=12,
)


@pytest.fixture(scope="module", autouse=True)
def _masked():
    for secret in (SECRET, PHRASE):
        import_module(secrets._MASKERS[0])._secrets_masker().add_mask(secret)


@given(ANY_TEXT, st.integers(10, 60))
def test_any_text_becomes_storable_within_its_limit(text, limit):
    fitted = fit(text, limit)
    assert len(fitted.encode()) <= limit
    assert "\x00" not in fitted
    assert fit(fitted, limit) == fitted


@given(ANY_TEXT, ANY_TEXT, st.integers(10, 60))
def test_no_part_of_a_secret_survives_a_cut(before, after, limit):
    assert "§" not in redact(before + SECRET + after, limit)


@pytest.mark.parametrize("offset", range(0, len(SECRET), 5))
def test_nor_the_edge_of_what_is_searched_when_masking_shrinks_the_text(offset):
    assert "§" not in redact("x" * offset + SECRET * 50_000, 30_000)


@given(ANY_DATA)
def test_any_value_becomes_strict_json_with_no_secret(value):
    encoded = json.dumps(Reader().data(value), allow_nan=False, ensure_ascii=False).encode()
    assert "§".encode() not in encoded


@given(st.lists(COLOURS, min_size=len(SECRET), max_size=len(SECRET)))
def test_colours_do_not_hide_a_secret_from_the_masker(colours):
    coloured = "".join(map("".join, zip(colours, SECRET, strict=True)))
    assert redact(f"said {coloured}.") == "said ***."
    if any(colours[1:]):  # in a log, where we do not know the secret
        assert without_split_words(f"said {coloured} now") == "said *** now"


def test_colours_around_whole_words_only_go():
    assert without_split_words("1 of 2 [\x1b[31mERROR\x1b[0m in 0.1s]") == "1 of 2 [ERROR in 0.1s]"


def test_nor_do_line_ends_or_spaces_that_we_later_tidy():
    assert "§" not in redact(PHRASE.replace("\n", "\r\n"))
    import_module(secrets._MASKERS[0])._secrets_masker().add_mask("§pen §esame")
    assert one_line(redact("say §pen\n   §esame"), 100) == "say ***"


@dataclass(slots=True)
class Login:
    user: str
    password: str


class Client:
    def __init__(self):
        self.api_key = "hunter22"

    def __str__(self):
        return f"etl with {self.api_key}"


@pytest.mark.parametrize(
    "fact",
    [
        Login("etl", "hunter22"),
        namedtuple("Login", "user password")("etl", "hunter22"),
        SimpleNamespace(inner=Login("etl", "it's hunter22"), extra={"token": "hunter22 b"}),
        Client(),
    ],
)
def test_sensitive_fields_of_an_object_are_hidden(fact):
    shown = str(Reader().data({"fact": fact}))
    assert ("hunter22" in shown, "etl" in shown) == (False, True)


def test_a_value_that_hangs_raises_or_exits_costs_only_itself():
    release = threading.Event()

    def bad(name, act):
        return type(name, (), {"__str__": lambda _: act()})()

    facts = {
        "slow": [bad("Slow", release.wait)],
        "raises": bad("Raises", lambda: 1 / 0),
        "exits": bad("Exits", lambda: sys.exit(1)),
        "rows": 5,
    }
    try:
        assert Reader().data(facts) == {
            "slow": ["[unreadable Slow]"],
            "raises": "[unreadable Raises]",
            "exits": "[unreadable Exits]",
            "rows": 5,
        }
    finally:
        release.set()


def test_a_vast_fact_is_cut_and_the_others_are_kept():
    vast = []
    vast += [vast] * 100
    data = Reader().data({"vast": vast, "rows": 5})
    assert (str(data).count("[cut]") < 40_000, data["rows"]) == (True, 5)


def test_text_that_cannot_be_redacted_is_dropped(monkeypatch):
    monkeypatch.setattr(secrets, "_MASKERS", ["airflow.no_such_masker"])
    assert redact(SECRET) == DROPPED


def test_a_password_in_a_uri_is_hidden_even_if_airflow_never_saw_it():
    assert redact("at postgres://etl:p%40ss@db:5432/x") == "at postgres://etl:***@db:5432/x"


def test_errors_that_cannot_be_printed_or_that_cause_themselves():
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    error = Unprintable()
    error.__cause__ = error
    assert describe_error(error)["error_message"] == "[unreadable Unprintable]"


def test_a_hand_over_keeps_to_its_limit_and_names_what_it_cut():
    facts = {str(number): "😀" * 250 for number in range(99)} | {"rows": 5}
    note = Note("end", error_message='"' * 4000, details={"facts": facts, "query_ids": ["q"]})
    assert len(note.encode().encode()) <= MAX_BYTES
    decoded = Note.decode(note.encode())
    assert (decoded.details["query_ids"], decoded.details["facts"]["rows"]) == (["q"], 5)
    assert {*decoded.details["facts"], *decoded.details["cut"]} == set(facts)
    assert decoded.error_message == note.error_message


@given(st.sampled_from(list(vars(Note("end")))), ANY_DATA)
def test_a_forged_hand_over_is_refused_or_storable(field, value):
    note = Note.decode(json.dumps(vars(Note("end")) | {field: value}, default=str))
    if note:
        assert (
            b"\\u0000" not in json.dumps(vars(note), allow_nan=False, ensure_ascii=False).encode()
        )
        assert all(isinstance(text, str | None) for text in (note.error_type, note.error_message))
