"""How the scheduler starts its courier."""

import os
import sys

from airflow_audit_listener.courier import supervisor
from airflow_audit_listener.demo.sandbox import wait_until


def test_the_courier_gets_settings_that_the_c_environment_has_lost(tmp_path, monkeypatch):
    python, seen = tmp_path / "python", tmp_path / "seen"
    python.write_text(f'#!/bin/sh\necho "[$SETTING]" >{seen}\nexit {supervisor.EXIT_UNSUPPORTED}\n')
    python.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setattr(supervisor, "_owner", None)
    monkeypatch.setenv("SETTING", "kept")
    os.unsetenv("SETTING")  # leaves `os.environ` alone, as `setproctitle` does
    supervisor.start()
    assert wait_until(lambda: seen.exists() and seen.read_text(), "the courier") == "[kept]\n"
