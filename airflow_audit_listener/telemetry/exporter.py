"""Sends one OTLP request, and says what the collector answered.

The SDK's `export()` hides the answer, takes a redirect for success, and retries by itself. So it
gives us the encoding and the gRPC channel, and the call is ours.
"""

import gzip
import logging
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from opentelemetry.util.re import parse_env_headers

from ..plumbing.deadline import within
from . import otlp

log = logging.getLogger(__name__)

_PACKAGE = "opentelemetry.exporter.otlp.proto"
_SIGNALS = {  # the module and function that encode it, and those that open its gRPC channel
    "traces": ("trace_encoder", "encode_spans", "trace_exporter", "OTLPSpanExporter"),
    "metrics": ("metrics_encoder", "encode_metrics", "metric_exporter", "OTLPMetricExporter"),
    "logs": ("log_encoder", "encode_logs", "log_exporter", "OTLPLogExporter"),
}


class ExportError(Exception):
    pass


class BadRequest(ExportError):
    """The collector blames what it was sent."""


class NoPipeline(ExportError):
    """The collector does not take this signal."""


_MEANINGS = {
    **dict.fromkeys((400, 413, "INVALID_ARGUMENT"), BadRequest),
    **dict.fromkeys((404, "UNIMPLEMENTED"), NoPipeline),
}


def _load(package: str, module: str, name: str) -> Any:
    private = "" if find_spec(f"{_PACKAGE}.{package}.{module}") else "_"  # logs, before 1.46
    return getattr(import_module(f"{_PACKAGE}.{package}.{private}{module}"), name)


class Exporter:
    """Exports one signal. No connection outlives a call, so none is inherited by a fork."""

    def __init__(self, signal: str) -> None:
        otlp.is_disabled()  # raises if it cannot be told
        self._signal = signal
        self._setting = partial(otlp.setting, signal)
        self._is_grpc = otlp.choice(signal, "PROTOCOL", "grpc", "http/protobuf") == "grpc"
        self._gzip = otlp.choice(signal, "COMPRESSION", "none", "gzip") == "gzip"
        self._headers = dict(parse_env_headers(self._setting("HEADERS"), liberal=True))
        encoder, client = _SIGNALS[signal][:2], _SIGNALS[signal][2:]
        self.encode = _load("common", *encoder)
        # Imported now, so that it does not count against the deadline of an export.
        self._client = _load("grpc", *client) if self._is_grpc else import_module("requests").post
        self.timeout = otlp.timeout(signal)
        self.description = f"{'grpc' if self._is_grpc else 'http'} to {self._setting('ENDPOINT')}"

    def export(self, batch: Any, deadline: float | None = None) -> None:
        self.send(self.encode(batch), deadline)

    def send(self, request: Any, deadline: float | None = None) -> None:
        send = self._by_grpc if self._is_grpc else self._by_http
        call = partial(send, request, deadline or self.timeout)
        answer = within(deadline or self.timeout + 2, call)
        if answer.partial_success.ByteSize():  # OTLP forbids sending any of it again
            said = " ".join(str(answer.partial_success).split())
            log.warning("The collector took only some of the %s: %s", self._signal, said[:1000])

    def _by_grpc(self, request: Any, timeout: float) -> Any:
        import grpc

        compression = grpc.Compression.Gzip if self._gzip else grpc.Compression.NoCompression
        url = self._setting("ENDPOINT")
        sdk = self._client(url, headers=self._headers, timeout=timeout, compression=compression)
        try:
            return sdk._client.Export(request, metadata=sdk._headers, timeout=timeout)
        except grpc.RpcError as error:
            code, details = error.code().name, error.details() or ""
            too_large = code == "RESOURCE_EXHAUSTED" and "larger than max" in details
            kind = BadRequest if too_large else _MEANINGS.get(code, ExportError)
            raise kind(f"{code} from {url}: {details}") from None
        finally:
            sdk.shutdown()

    def _by_http(self, request: Any, timeout: float) -> Any:
        from google.protobuf.message import DecodeError

        general = f"{self._setting('ENDPOINT').rstrip('/')}/v1/{self._signal}"
        url = otlp.own_setting(self._signal, "ENDPOINT") or general
        body, headers = request.SerializeToString(), {"content-type": "application/x-protobuf"}
        if self._gzip:
            body, headers["content-encoding"] = gzip.compress(body), "gzip"
        certificate, key = self._setting("CLIENT_CERTIFICATE"), self._setting("CLIENT_KEY")
        reply = self._client(
            url,
            body,
            headers=headers | self._headers,
            verify=self._setting("CERTIFICATE") or True,
            cert=(certificate, key or None) if certificate else None,
            timeout=timeout,
            allow_redirects=False,
        )
        if not 200 <= (code := reply.status_code) < 300:
            raise _MEANINGS.get(code, ExportError)(f"HTTP {code} {reply.reason} from {url}")
        if "html" in reply.headers.get("content-type", "") and reply.content:
            raise ExportError(f"{url} answered with a web page, as a login proxy would")
        service = request.DESCRIPTOR.file.name.replace("/", ".").removesuffix(".proto") + "_pb2"
        name = type(request).__name__.replace("Request", "Response")
        answer = getattr(import_module(service), name)()
        with suppress(DecodeError):  # some collectors answer in JSON
            answer.ParseFromString(reply.content)
        return answer
