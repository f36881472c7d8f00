"""The README's first command."""

import os
import signal
import subprocess
import sysconfig
from pathlib import Path

import psutil
import pytest
from harness.receivers import Collector

COMMAND = [str(Path(sysconfig.get_path("scripts"), "airflow-audit")), "demo"]


def test_the_demo_shows_rows_traces_and_mail_and_ignores_the_users_settings(tmp_path):
    with Collector() as theirs:
        own = {"AIRFLOW_HOME": str(tmp_path / "theirs"), "AIRFLOW__AUDIT__ENABLED": "False"}
        env = os.environ | theirs.env | own | {"TMPDIR": str(tmp_path)}
        shown = subprocess.run(COMMAND, env=env, capture_output=True, text=True, check=True).stdout
    assert theirs.spans == []
    assert "UPSTREAM_FAILED" in shown
    assert "        sales_etl.load" in shown
    assert "Mails received: 2" in shown
    assert "weekly_invoices: unusual volume - load wrote 0 rows; the last " in shown
    (left,) = tmp_path.iterdir()
    assert any("6 tasks failed" in mail.read_text() for mail in left.iterdir())


@pytest.mark.one_version
@pytest.mark.breadth
def test_ctrl_c_cleans_up(tmp_path):
    env = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(COMMAND, env=env, stdout=subprocess.PIPE, text=True) as demo:
        next(line for line in demo.stdout if "Running" in line)
        started = psutil.Process(demo.pid).children(recursive=True)
        demo.send_signal(signal.SIGINT)
        assert demo.wait(60) == 130
    _, alive = psutil.wait_procs(started, 10)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    assert list(tmp_path.iterdir()) == []
