"""Real OTLP and SMTP servers on loopback that keep what they receive."""

import email
import email.policy
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from email.message import EmailMessage
from functools import partial
from typing import Any, Self

import grpc
from aiosmtpd.controller import Controller
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from .sandbox import free_port

_SERVICES: dict[str, tuple[str, Any]] = {
    "traces": ("trace.v1.TraceService", ExportTraceServiceRequest),
    "metrics": ("metrics.v1.MetricsService", ExportMetricsServiceRequest),
    "logs": ("logs.v1.LogsService", ExportLogsServiceRequest),
}


def attributes_of(message: Any) -> dict[str, Any]:
    return {
        a.key: getattr(a.value, a.value.WhichOneof("value") or "string_value")
        for a in message.attributes
    }


class Span:
    def __init__(self, raw: Any, resource: Any) -> None:
        self.raw = raw
        self.name: str = raw.name
        self.trace_id: str = raw.trace_id.hex()
        self.span_id: str = raw.span_id.hex()
        self.parent: str = raw.parent_span_id.hex()
        self.start: int = raw.start_time_unix_nano
        self.end: int = raw.end_time_unix_nano
        self.error: str | None = raw.status.message if raw.status.code == 2 else None
        self.attributes = attributes_of(raw)
        self.resource = attributes_of(resource)


class Collector:
    """OTLP over gRPC."""

    def __init__(self) -> None:
        self.port = free_port()
        self.requests: dict[str, list[Any]] = {signal: [] for signal in _SERVICES}
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.port}"}

    def __enter__(self) -> Self:
        self._server = grpc.server(ThreadPoolExecutor(8))
        for signal, (service, _) in _SERVICES.items():
            methods = {"Export": grpc.unary_unary_rpc_method_handler(partial(self.export, signal))}
            name = f"opentelemetry.proto.collector.{service}"
            handler = grpc.method_handlers_generic_handler(name, methods)
            self._server.add_generic_rpc_handlers([handler])
        self.listen(self._server)
        self._server.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.stop(None).wait()

    def listen(self, server: Any) -> None:
        server.add_insecure_port(f"127.0.0.1:{self.port}")

    def export(self, signal: str, body: bytes, context: Any) -> bytes:
        self.requests[signal].append(_SERVICES[signal][1].FromString(body))
        return b""

    @property
    def spans(self) -> list[Span]:
        return [
            Span(span, group.resource)
            for request in list(self.requests["traces"])
            for group in request.resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]


@dataclass
class Received:
    to: list[str]
    raw: bytes

    @property
    def message(self) -> EmailMessage:
        return email.message_from_bytes(self.raw, policy=email.policy.default)

    @property
    def subject(self) -> str:
        return str(self.message["Subject"]).strip()

    @property
    def html(self) -> str:
        return self._body("html")

    @property
    def text(self) -> str:
        return self._body("plain")

    def _body(self, kind: str) -> str:
        body = self.message.get_body((kind,))
        return body.get_content() if body else ""


class Mailbox:
    def __init__(self, **server_options: Any) -> None:
        self.port = free_port()
        self.mails: list[Received] = []
        self._options = {"server_hostname": "localhost", **server_options}
        plain = {"disable_ssl": True, "disable_tls": True}
        connection = {"conn_type": "smtp", "host": "127.0.0.1", "port": self.port, "extra": plain}
        self.env = {
            "AIRFLOW_CONN_SMTP_DEFAULT": json.dumps(connection),
            "AIRFLOW__EMAIL__FROM_EMAIL": "airflow@example.com",
            "AIRFLOW__SMTP__SMTP_PORT": str(self.port),
            "AIRFLOW__SMTP__SMTP_STARTTLS": "False",
        }

    def __enter__(self) -> Self:
        self._server = Controller(self, "127.0.0.1", self.port, **self._options)
        self._server.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.stop()

    async def handle_DATA(self, server: Any, session: Any, envelope: Any) -> str:
        self.mails.append(Received(envelope.rcpt_tos, envelope.content))
        return "250 OK"
