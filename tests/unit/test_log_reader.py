"""The log reader's patience: a slow import is work, and only a silent backend is a wait."""

import threading
import time

import pytest

from airflow_audit_listener.host.runtime import log_reader


@pytest.fixture
def patience(monkeypatch):
    monkeypatch.setattr(log_reader, "_WAIT_PER_LOG", 0.6)
    return log_reader._Patience()


def test_work_does_not_use_it_up(patience):
    with patience.limit():
        until = time.process_time() + 1.5
        while time.process_time() < until:
            pass
    assert patience.waited <= 0.6


def test_a_silent_backend_does(patience):
    with pytest.raises(log_reader._Overdue), patience.limit():
        threading.Event().wait(60)
