"""Snowpipe Streaming: snowduck, behind a proxy that follows Snowflake's docs where it does not.

Snowduck keeps the channels, their offsets and their fencing. The proxy checks tokens, commits late,
drops bad rows, and copies what snowduck has taken into fakesnow, where SQL can read it.
"""

import gzip
import json
import os
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import jwt
import requests
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from snowflake.connector import ProgrammingError
from starlette.responses import JSONResponse, Response

from airflow_audit_listener.demo.sandbox import free_port, is_listening, wait_until

# It needs an older DuckDB than fakesnow does, so nox installs it apart.
SNOWDUCK = Path(sys.prefix, "snowduck")
KEY = rsa.generate_private_key(65537, 2048)
PEM = KEY.private_bytes(
    serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
)


class Snowpipe:
    def __init__(self, emulator):
        assert SNOWDUCK.exists(), "run this through nox, which installs snowduck"
        self._emulator, self._port = emulator, free_port()
        self.commit_seconds = 0.2  # a test may make it infinite, and lower it again
        self.answers_json = False
        self.tokens = set()
        self.appended = Counter()  # by `audit_id`
        self._held = []
        self._dropped = defaultdict(list)  # by channel
        self._tables = {}
        self._lock, self._done = threading.RLock(), threading.Event()
        env = {"PYTHONPATH": SNOWDUCK, "SNOWDUCK_STREAMING_HOSTNAME": f"127.0.0.1:{emulator.port}"}
        server = ["-m", "uvicorn", "snowduck.server:app", "--log-level", "error"]
        self._process = subprocess.Popen(
            [sys.executable, "-S", *server, "--host", "127.0.0.1", "--port", str(self._port)],
            env=os.environ | env,
            stdout=subprocess.DEVNULL,
        )
        wait_until(lambda: is_listening(self._port), "snowduck")
        threading.Thread(target=self._commit_for_ever, daemon=True).start()

    def close(self):
        self._done.set()
        self._process.kill()
        self._process.wait()

    @property
    def held(self):
        """How many rows were accepted and are not committed."""
        with self._lock:
            return sum(len(rows) for *_, rows in self._held)

    def answer(self, request, body):
        path, token = request.url.path, request.headers["Authorization"].removeprefix("Bearer ")
        if path.endswith(("/hostname", "/oauth/token")):
            assert jwt.decode(token, KEY.public_key(), ["RS256"])["sub"] == "FAKESNOW.AUDIT"
            text = self._forward(request, body).text
            self.tokens.add(text)
            name = "token" if path.endswith("token") else "hostname"
            return JSONResponse({name: text}) if self.answers_json else Response(text)
        if token not in self.tokens:
            return JSONResponse({"code": "390303", "message": "Invalid OAuth access token"}, 401)
        if "-STREAMING" not in path or not self._columns(path, again=request.method == "PUT"):
            return JSONResponse({"code": "ERR_PIPE_DOES_NOT_EXIST_OR_NOT_AUTHORIZED"}, 404)
        with self._lock:
            return (
                self._accept(request, body) if path.endswith("/rows") else self._tell(request, body)
            )

    def _forward(self, request, body):
        kind = {"Content-Type": request.headers.get("Content-Type")}
        return self._ask(request.method, request.url.path, data=body, headers=kind)

    def _ask(self, method, path, **options):
        url = f"http://127.0.0.1:{self._port}{path.replace('-STREAMING', '')}"
        return requests.request(method, url, timeout=300, **options)

    def _tell(self, request, body):
        answer = self._forward(request, body)
        told = answer.json()
        statuses = [("rows_errors", one) for one in told.get("channel_statuses", {}).values()]
        if "channel_status" in told:
            statuses.append(("rows_error_count", told["channel_status"]))
        for name, status in statuses:
            dropped = self._dropped[(*_table_in(request.url.path), status["channel_name"])]
            del status["rows_error_count"]
            status |= {name: len(dropped), "last_error_message": dropped[-1] if dropped else None}
        return JSONResponse(told, answer.status_code)

    def _accept(self, request, body):
        """An append of no rows has snowduck judge the token, which it does again on commit."""
        if len(body) > 4 * 2**20:
            return JSONResponse({"code": "REQUEST_BODY_TOO_LARGE"}, 413)
        text, path, params = gzip.decompress(body).decode(), request.url.path, request.query_params
        assert text.endswith("\n")
        answer = self._ask("POST", path, params={"continuationToken": params["continuationToken"]})
        if answer.ok:
            rows = list(map(json.loads, text.splitlines()))
            self.appended.update(row["audit_id"] for row in rows)
            self._held.append((time.monotonic(), path, dict(params), rows))
        return JSONResponse(answer.json(), answer.status_code)

    def _commit_for_ever(self):
        while not self._done.wait(0.05):
            with suppress(requests.ConnectionError):  # when it is closed
                self.commit(self.commit_seconds)

    def commit(self, after_seconds=0):
        with self._lock:
            while self._held and time.monotonic() - self._held[0][0] >= after_seconds:
                self._commit(*self._held.pop(0)[1:])

    def _commit(self, path, params, rows):
        poison, columns = self._emulator.poison, self._columns(path)
        good = [row for row in rows if not (poison and poison in json.dumps(row))]
        # Snowduck takes the columns from the first row.
        text = "".join(json.dumps({n: row.get(n) for n in columns}) + "\n" for row in good)
        answer = self._ask("POST", path, params=params, data=text)
        if "STALE_CONTINUATION" in answer.text:  # the channel was opened again
            return
        assert answer.ok, answer.text
        channel = (*_table_in(path), path.split("/")[-2])
        self._dropped[channel] += ["String is too long"] * (len(rows) - len(good))
        values = (
            f"f.value:{n}" + ("" if kind == "VARIANT" else f"::VARCHAR::{kind}")
            for n, kind in columns.items()
        )
        self._emulator.directly(
            channel[0],
            f"INSERT INTO {'.'.join(_table_in(path))} SELECT {', '.join(values)} "
            "FROM LATERAL FLATTEN(INPUT => PARSE_JSON(?)) AS f",
            json.dumps(good),
        )

    def _columns(self, path, *, again=False):
        """Makes fakesnow's table in snowduck too, which then checks the rows' types."""
        database, schema, table = place = _table_in(path)
        if again or place not in self._tables:
            try:
                found = self._emulator.directly(database, f"DESCRIBE TABLE {'.'.join(place)}")
            except ProgrammingError:
                return None
            columns = {name.lower(): kind.partition("(")[0] for name, kind, *_ in found}
            if columns != self._tables.get(place):
                named = ", ".join(f"{name} {kind}" for name, kind in columns.items())
                create = f"CREATE OR REPLACE TABLE {table} ({named})"
                where = {"database": database, "schema": schema}
                made = self._ask("POST", "/api/v2/statements", json={"statement": create, **where})
                assert made.ok, made.text
            self._tables[place] = columns
        return self._tables[place]


def _table_in(path):
    parts = path.split("/databases/")[1].split("/")
    return parts[0], parts[2], parts[4].partition("-STREAMING")[0]
