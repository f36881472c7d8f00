"""The fakesnow emulator over TLS, with faults that a test can switch on."""

import asyncio
import gzip
import itertools
import json
import os
import re
import tempfile
import threading
import time
from collections import Counter
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path

import fakesnow.server
import snowflake.connector
import trustme
import uvicorn
from packaging.version import Version
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from airflow_audit_listener.demo.sandbox import free_port, is_listening, wait_until

from . import snowpipe

_QUERY = "/queries/v1/query-request"
_ERRORS = {
    "wrong password": ("/session/v1/login-request", "390100", "Incorrect username or password"),
    "login expired": (_QUERY, "390114", "Authentication token has expired"),
}
# Real Snowflake gives these the SQLSTATE of bad data.
_SICKNESSES = {"credits spent": "090073", "grant lost": "090105"}


def _error(code, message, **data):
    return JSONResponse({"success": False, "code": code, "message": message, "data": data})


class Certificate:
    def __init__(self, folder):
        authority = trustme.CA()
        self.ca_file, self.file = str(Path(folder, "ca.pem")), str(Path(folder, "server.pem"))
        authority.cert_pem.write_to_path(self.ca_file)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self.file)


class Emulator:
    def __init__(self):
        self.port = free_port()
        self.fault = None
        self.faults_served = Counter()
        self.requests = Counter()
        self.poison = None  # text that makes a row too long: the emulator checks no lengths
        self.merges = []
        self.busy_seconds = 0
        self._numbers = itertools.count()

    def __enter__(self):
        # Older providers drop the connection's `host`, and would aim at the real service.
        assert Version(version("apache-airflow-providers-snowflake")) >= Version("6.4")
        self._folder = tempfile.TemporaryDirectory()
        self.certificate = Certificate(self._folder.name)
        os.environ["REQUESTS_CA_BUNDLE"] = self.certificate.ca_file
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._folder.cleanup()
        if "snowpipe" in vars(self):
            self.snowpipe.close()

    @cached_property
    def snowpipe(self):
        return snowpipe.Snowpipe(self)

    def directly(self, database, statement, *values):
        """With no request, so that it works whatever the fault."""
        with fakesnow.server.shared_fs.connect(
            database, "PUBLIC", paramstyle="qmark"
        ) as connection:
            return connection.cursor().execute(statement, values or None).fetchall()

    def start(self):
        config = uvicorn.Config(
            self._serve,
            port=self.port,
            ssl_certfile=self.certificate.file,
            interface="asgi3",
            lifespan="off",
            loop="asyncio",
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=1,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, daemon=True)
        self._thread.start()
        wait_until(lambda: is_listening(self.port), "the emulator")

    def stop(self):
        self._server.should_exit = True
        # Not for its thread, which a connection that a client has abandoned can hold for ever.
        wait_until(lambda: not is_listening(self.port), "the emulator to stop")
        self._thread.join(3)

    async def _serve(self, scope, receive, send):
        fault, path = self.fault, scope["path"]
        self.requests[path] += 1
        if path.startswith(("/v2/streaming", "/oauth")):
            return await (await self._stream(Request(scope, receive)))(scope, receive, send)
        statement = ""
        if path == _QUERY:
            body = await Request(scope, receive).body()
            receive = partial(asyncio.sleep, 0, {"type": "http.request", "body": body})
            statement = gzip.decompress(body).decode()
        if is_merge := "MERGE" in statement:
            self.merges.append(json.loads(statement)["sqlText"])
        if fault in _ERRORS and path == _ERRORS[fault][0]:
            answer = _error(*_ERRORS[fault][1:])
        elif fault == "may not alter" and re.search("(ALTER|CREATE) TABLE", statement):
            answer = _error(
                "003001", "Insufficient privileges to operate on table", sqlState="42501"
            )
        elif is_merge and fault in _SICKNESSES:
            answer = _error(_SICKNESSES[fault], fault, sqlState="22000")
        elif is_merge and self.poison and self.poison in statement:
            answer = _error("100078", "String is too long", sqlState="22000")
        elif is_merge and fault == "reply lost":
            await fakesnow.server.app(scope, receive, lambda _: asyncio.sleep(0))
            answer = Response(status_code=503)
        elif is_merge and fault == "queued":
            self.faults_served[fault] += 1
            while self.fault == fault:
                await asyncio.sleep(0.1)
            return await fakesnow.server.app(scope, receive, send)
        elif fault in ("hung", "server error"):
            answer = Response(status_code=503)
        else:
            began = time.perf_counter()
            await fakesnow.server.app(scope, receive, send)
            self.busy_seconds += time.perf_counter() - began
            return None
        self.faults_served[fault] += 1
        while self.fault == "hung":
            await asyncio.sleep(0.1)
        return await answer(scope, receive, send)

    async def _stream(self, request):
        fault, is_append = self.fault, request.url.path.endswith("/rows")
        serve = partial(run_in_threadpool, self.snowpipe.answer, request, await request.body())
        if is_append and fault in ("reply lost", "append's reply lost"):
            await serve()
            await run_in_threadpool(self.snowpipe.commit)
        elif fault in ("login expired", "wrong password"):
            self.faults_served[fault] += 1
            return JSONResponse({"code": "390144", "message": "JWT token is invalid."}, 401)
        elif is_append and fault == "throttled":
            self.faults_served[fault] += 1
            return JSONResponse({"code": "ReceiverSaturated"}, 429)
        elif fault not in ("hung", "server error"):
            return await serve()
        self.faults_served[fault] += 1
        while self.fault == "hung":
            await asyncio.sleep(0.1)
        return Response(status_code=503)

    @property
    def sql_requests(self):
        return self.requests[_QUERY] + self.requests["/session/v1/login-request"]

    def new_database(self):
        return Database(self, f"AUDIT_{next(self._numbers)}")


class Database:
    def __init__(self, emulator, name):
        self._emulator = emulator
        self.params = {
            "account": "fakesnow",
            "host": "127.0.0.1",
            "port": emulator.port,
            "database": name,
            "insecure_mode": True,  # no OCSP look-ups; TLS is still verified
            "session_parameters": {"CLIENT_TELEMETRY_ENABLED": False},
        }
        connection = {"conn_type": "snowflake", "login": "audit", "password": "snow-secret-1"}
        self.env = {
            "AIRFLOW_CONN_WAREHOUSE": json.dumps(
                {**connection, "schema": "PUBLIC", "extra": self.params}
            ),
            "AIRFLOW__AUDIT__SNOWFLAKE_CONN_ID": "warehouse",
            "AIRFLOW__AUDIT__SNOWFLAKE_FLUSH_INTERVAL": "1",
            "REQUESTS_CA_BUNDLE": emulator.certificate.ca_file,
        }

    def ingest_env(self, ingest):
        key_pair = self.key_pair_env if ingest == "streaming" else {}
        return {"AIRFLOW__AUDIT__SNOWFLAKE_INGEST": ingest} | key_pair

    @property
    def key_pair_env(self):
        """The same connection, as streaming needs it."""
        key = Path(self._emulator.certificate.file).with_name("key.p8")
        key.write_bytes(snowpipe.PEM)
        assert self._emulator.snowpipe  # starts it
        extra = self.params | {"private_key_file": str(key)}
        connection = {
            "conn_type": "snowflake",
            "login": "audit",
            "schema": "PUBLIC",
            "extra": extra,
        }
        return {"AIRFLOW_CONN_WAREHOUSE": json.dumps(connection)}

    def _connect(self):
        limits = {"network_timeout": 60, "paramstyle": "qmark"}
        login = {"user": "test", "password": "test", "schema": "PUBLIC"}
        return snowflake.connector.connect(**login, **limits, **self.params)

    def query(self, statement, *values):
        with self._connect() as connection:
            cursor = connection.cursor(snowflake.connector.DictCursor)
            rows = cursor.execute(statement, values or None).fetchall()
        return [{name.lower(): value for name, value in row.items()} for row in rows]

    def script(self, statements):
        with self._connect() as connection:
            for statement in statements:
                if not statement.startswith("--"):
                    connection.cursor().execute(statement)
