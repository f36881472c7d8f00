"""Hints reach the inbox off the caller's thread, or are dropped."""

import os
import threading

import pytest
from sqlalchemy import event, inspect
from tenacity import wait_none

from airflow_audit_listener.capture import hints
from airflow_audit_listener.demo.sandbox import wait_until
from airflow_audit_listener.journal import inbox
from airflow_audit_listener.model.notes import Note
from airflow_audit_listener.model.snapshots import RunRef

HINT = ("d", "r", "key", Note("hint", error_message="timed_out"))


@pytest.fixture(autouse=True)
def _no_pause(monkeypatch):
    monkeypatch.setattr(hints, "_PAUSE", wait_none())


def stored(engine):
    with engine.connect() as db:
        return [Note.decode(row.body) for row in inbox.read(db, RunRef(1, "d", "r"))]


def test_the_caller_never_touches_the_database(journal):
    writers = set()
    event.listen(journal, "commit", lambda _: writers.add(threading.current_thread().name))
    hints.put(*HINT)
    assert wait_until(lambda: stored(journal), "the hint") == [HINT[3]]
    assert writers == {"audit-hints"}


def test_a_command_makes_the_journal_if_no_courier_has(empty_database):
    hints._write([HINT])
    assert stored(empty_database) == [HINT[3]]


def test_the_scheduler_leaves_that_to_its_courier_and_gives_up(empty_database, monkeypatch, caplog):
    monkeypatch.setattr(hints, "_in_scheduler", True)
    tries = []
    event.listen(empty_database, "handle_error", tries.append)
    hints._write([HINT])
    assert (len(tries), inspect(empty_database).get_table_names()) == (hints._TRIES, [])
    assert "1 audit hints could not be stored" in caplog.text


def test_a_fork_has_neither_its_parents_hints_nor_its_writer(monkeypatch):
    class Unnoticed(list):
        def __bool__(self):  # by a writer that an earlier test has started
            return False

    monkeypatch.setattr(hints, "_waiting", Unnoticed([HINT]))
    monkeypatch.setattr(hints, "_has_writer", threading.Semaphore(0))
    if not (child := os.fork()):
        os._exit(len(hints._waiting) + (not hints._has_writer.acquire(blocking=False)))
    assert os.waitpid(child, 0)[1] == 0
