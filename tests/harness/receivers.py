"""The demo's receivers, with faults, TLS, OTLP over HTTP and webhooks added."""

import asyncio
import gzip
import json
import threading
import time
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc

from airflow_audit_listener.demo import receivers
from airflow_audit_listener.demo.receivers import attributes_of
from airflow_audit_listener.demo.sandbox import wait_until


class Collector(receivers.Collector):
    def __init__(self, certificate=None):
        super().__init__()
        self.certificate = certificate
        self.fault = None
        self.faults_served = Counter()
        self.poison = None
        self.signals = ("traces", "metrics", "logs")  # those that it has a pipeline for
        self.calls = Counter()
        self.headers = {}

    def listen(self, server):
        if not self.certificate:
            return super().listen(server)
        pem = Path(self.certificate.file).read_bytes()
        credentials = grpc.ssl_server_credentials([(pem, pem)])
        return server.add_secure_port(f"127.0.0.1:{self.port}", credentials)

    def export(self, signal, body, context):
        self.headers = dict(context.invocation_metadata())
        self.calls[signal] += 1
        if signal not in self.signals:
            context.abort(grpc.StatusCode.UNIMPLEMENTED, "unknown service")
        if self.fault == "bad request" or (self.poison and self.poison in body):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "this span is not welcome")
        if not (fault := self.fault):
            return super().export(signal, body, context)
        if fault == "reply lost":
            super().export(signal, body, context)
        self.faults_served[fault] += 1
        wait_until(lambda: self.fault != "hung" or not context.is_active(), "the hang to end")
        denied = fault in ("wrong password", "login expired")
        code = grpc.StatusCode.UNAUTHENTICATED if denied else grpc.StatusCode.UNAVAILABLE
        return context.abort(code, fault)

    @property
    def logs(self):
        return [
            record
            for request in list(self.requests["logs"])
            for group in request.resource_logs
            for scope in group.scope_logs
            for record in scope.log_records
        ]

    def points(self, name):
        """The data and each data point of every export of this metric, oldest first."""
        metrics = [
            getattr(metric, metric.WhichOneof("data"))
            for request in list(self.requests["metrics"])
            for group in request.resource_metrics
            for scope in group.scope_metrics
            for metric in scope.metrics
            if metric.name == name
        ]
        return [(data, point) for data in metrics for point in data.data_points]

    def latest(self, name):
        """By the values of its labels, in the order of their names."""
        labelled = ((sorted(attributes_of(point).items()), point) for _, point in self.points(name))
        return {tuple(value for _, value in labels): point for labels, point in labelled}


class HttpCollector(Collector):
    def __enter__(self):
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                collector.headers = {name.lower(): value for name, value in self.headers.items()}
                if self.headers["Content-Encoding"] == "gzip":
                    body = gzip.decompress(body)
                signal = self.path.rpartition("/")[2]
                collector.calls[signal] += 1
                code = {"bad request": 400, "redirect": 302}.get(collector.fault, 200)
                if collector.poison and collector.poison in body:
                    code = 400
                if signal not in collector.signals:
                    code = 404
                page = b"<h1>Log in</h1>" * (collector.fault == "login page")
                if code == 200 and not page:
                    receivers.Collector.export(collector, signal, body, None)
                self.send_response(code)
                self.send_header("Location", "/login")
                self.send_header("Content-Type", "text/html" if page else "application/x-protobuf")
                self.send_header("Content-Length", str(len(page)))
                self.end_headers()
                self.wfile.write(page)

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._http.serve_forever, daemon=True).start()
        self.env["OTEL_EXPORTER_OTLP_PROTOCOL"] = "http/protobuf"
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()


class Mailbox(receivers.Mailbox):
    def __init__(self, **options):
        super().__init__(**options)
        self.fault = None
        self.faults_served = Counter()
        self.refusals = {}  # address, or "*" for all: reply
        self.recipients_tried = []

    async def handle_MAIL(self, server, session, envelope, address, options):
        if self.fault in ("wrong password", "login expired"):
            self.faults_served[self.fault] += 1
            return "530 5.7.0 Authentication required"
        envelope.mail_from = address
        return "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        self.recipients_tried.append(address)
        if reply := self.refusals.get(address) or self.refusals.get("*"):
            return reply
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if not (fault := self.fault):
            return await super().handle_DATA(server, session, envelope)
        if fault == "reply lost":
            await super().handle_DATA(server, session, envelope)
            server.transport.abort()
        self.faults_served[fault] += 1
        while self.fault == "hung":
            await asyncio.sleep(0.1)
        return "451 4.3.0 Try again later"

    def about(self, dag_id, to=None):
        """Our mails about this DAG's failures."""
        ours = [m for m in self.mails if f"[Airflow] {dag_id} " in m.subject and not _is_good(m)]
        return [mail for mail in ours if to is None or mail.to == [to]]

    def recoveries(self, dag_id):
        return [m for m in self.mails if f"[Airflow] {dag_id} " in m.subject and _is_good(m)]

    def native(self, dag_id):
        """Airflow's own mails about this DAG."""
        theirs = [mail for mail in self.mails if mail.subject.startswith("Airflow alert")]
        return [mail for mail in theirs if dag_id in mail.subject + mail.html]


def _is_good(mail):
    return mail.text.startswith(("Recovered: ", "Closed: "))


def use_mailbox(server, monkeypatch, **env):
    """Point this process's Airflow at the server."""
    base = "https://airflow.example.com/x/"
    urls = {f"AIRFLOW__{part}__BASE_URL": base for part in ("API", "WEBSERVER")}
    host = {"AIRFLOW__SMTP__SMTP_HOST": "127.0.0.1"}
    for name, value in (server.env | urls | host | env).items():
        monkeypatch.setenv(name, value)


class Webhooks:
    """Slack, PagerDuty, Teams and a plain endpoint. Each keeps to its service's published rules."""

    SECRET, ROUTING_KEY = "T0/B0/hooksecret", "k" * 32

    def __init__(self):
        self.taken = defaultdict(list)  # bodies, by service
        self.requests = defaultdict(list)  # the time, headers and status of each
        self.answers = {}  # by service: a status and headers in place of its own, or "hung"
        self.alerts = {}  # whether each is open
        self.broken_rules = []

    def __enter__(self):
        hooks = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                service, at = self.path.split("/")[1], time.monotonic()
                raw = self.rfile.read(int(self.headers["Content-Length"]))
                status, headers = hooks._answer(service, self, raw)
                hooks.requests[service].append((at, dict(self.headers), status))
                body = f"Cannot POST {self.path}".encode() if status >= 300 else b"ok"
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._http.serve_forever, args=(0.05,), daemon=True).start()
        self.url = url = f"http://127.0.0.1:{self._http.server_port}"
        connections = {
            "slack": {"conn_type": "slackwebhook", "password": f"{url}/slack/{self.SECRET}"},
            "pager": {"conn_type": "pagerduty_events", "host": url, "password": self.ROUTING_KEY},
            "teams": {"host": f"{url}/teams/x?sig={self.SECRET}", "extra": {"format": "Teams"}},
            "hook": {"host": f"{url}/hook/{self.SECRET}", "extra": {"X-Team": "data"}},
        }
        self.env = {
            f"AIRFLOW_CONN_{name.upper()}": json.dumps({"conn_type": "http"} | connection)
            for name, connection in connections.items()
        }
        return self

    def __exit__(self, failure=None, *_):
        self.answers.clear()
        self._http.shutdown()
        self._http.server_close()
        assert failure or not self.broken_rules

    def _answer(self, service, request, raw):
        wait_until(lambda: self.answers.get(service) != "hung", "the hang to end", 300)
        answer = self.answers.get(service)
        if answer := answer() if callable(answer) else answer:
            if answer == "reply lost":
                self.taken[service].append(json.loads(raw))
            return (502, {}) if answer == "reply lost" else answer
        try:
            assert request.headers["Content-Type"] == "application/json"
            status = getattr(self, f"_{service}")(request.path, body := json.loads(raw), len(raw))
        except (AssertionError, LookupError) as error:
            self.broken_rules.append((service, error))
            return 400, {}
        self.taken[service].append(body)
        return status, {}

    def _slack(self, path, body, size):
        assert path == f"/slack/{self.SECRET}"
        assert all(time.monotonic() - at >= 1 for at, *_ in self.requests["slack"])
        assert 0 < len(body["blocks"]) <= 50
        for block in body["blocks"]:
            texts = block.get("elements") or [block["text"]]
            most = 150 if block["type"] == "header" else 3000
            assert len(texts) <= 10
            assert all(0 < len(text["text"]) <= most for text in texts)
        return 200

    def _v2(self, path, body, size):
        key = body["dedup_key"]
        assert (path, body["routing_key"]) == ("/v2/enqueue", self.ROUTING_KEY)
        assert (size <= 512_000, len(key) <= 255) == (True, True)
        self.alerts[key] = {"trigger": True, "resolve": False}[body["event_action"]]
        if self.alerts[key]:
            assert 0 < len(body["payload"]["summary"]) <= 1024
            assert body["payload"]["source"]
            assert body["payload"]["severity"] in ("critical", "error", "warning", "info")
        return 202

    def _teams(self, path, body, size):
        (attachment,) = body["attachments"]
        assert (path, body["type"]) == (f"/teams/x?sig={self.SECRET}", "message")
        assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
        assert (attachment["content"]["type"], size <= 28_000) == ("AdaptiveCard", True)
        return 202

    def _hook(self, path, body, size):
        assert body["version"] == 1
        return 204
