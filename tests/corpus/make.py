"""Runs every case with the real tool, and writes failures.json. See `nox -s corpus`."""

import json
import os
import random
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from harness.databases import Postgres, execute, find_program, free_port

from corpus.cases import DBT_PROJECT, FAMILIES, USERS

HELD_OUT = set(random.Random(0).sample(sorted(FAMILIES), len(FAMILIES) // 3))


class Service(BaseHTTPRequestHandler):
    """Answers with the status that ends the path, or too late."""

    def do_GET(self):
        if status := int(self.path.partition("?")[0].rpartition("/")[2]):
            self.send_error(status)
        else:
            time.sleep(2)

    def log_message(self, *_):
        pass


def serve():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Service)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def fail(command, env):
    for name in ("A", "B", "CLOSED"):  # as Airflow would have rendered it
        command = command.replace(f"${name}/", f"{env[name]}/")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "models").mkdir()
        for name, text in DBT_PROJECT.items():
            Path(folder, name).write_text(text)
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(["bash", "-c", command], cwd=folder, env=env, timeout=120, **options)
    assert done.returncode, command
    output = done.stdout.replace(folder, f"/tmp/{Path(folder).name}")
    output = output.replace(sysconfig.get_path("stdlib"), "/usr/lib/python3.11")
    output = output.replace(sys.argv[1], "/opt/venv")
    return {"command": command, "exit_code": done.returncode, "output": output}


with Postgres() as postgres:
    url = postgres.new_database(None)
    execute(url, USERS)
    folders = [f"{sys.argv[1]}/bin", str(Path(find_program("psql")).parent), os.defpath]
    env = {"PATH": os.pathsep.join(folders), "DO_NOT_TRACK": "1", "LANG": "C.UTF-8"}
    env |= {
        "A": serve(),
        "B": serve(),
        "CLOSED": str(free_port()),
        "PG": url.replace("+psycopg2", ""),
    }
    failures = [
        {"group": f"{family}: {fault}", "held_out": family in HELD_OUT, **fail(command, env)}
        for family, faults in FAMILIES.items()
        for fault, commands in faults.items()
        for command in commands
    ]
lines = ",\n".join(map(json.dumps, failures))
Path(__file__).with_name("failures.json").write_text(f"[\n{lines}\n]\n")
