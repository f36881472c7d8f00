"""POSTs JSON. A webhook's URL is its secret, so nothing that is raised here has it."""

import json
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

from ..model.events import now
from ..plumbing.deadline import within
from ..sinks.base import Busy, Refused
from .message import Message

logging.getLogger("urllib3").setLevel(logging.ERROR)  # it logs URLs

_TIMEOUT = 30
_USUAL_WAIT = 10  # after a 429 that names none
_LONGEST_WAIT = 86_400
_ABOUT_THE_MESSAGE = (400, 413, 422)

Body = dict[str, Any]


class BadConnection(Exception):
    pass


class PostFailed(Exception):
    pass


class Webhook(ABC):
    """A channel that is reached through a connection."""

    service: str
    pause: float = 0  # seconds between two requests

    def __init__(self, connection: Any, url: str) -> None:
        self._url, extra = url, connection.extra_dejson
        proxy = extra.get("proxies") or extra.get("proxy")
        self.options: dict[str, Any] = {
            "proxies": {"all": proxy} if isinstance(proxy, str) else proxy
        }
        self.headers: dict[str, str] = {}

    @abstractmethod
    def bodies(self, message: Message) -> list[Body]:
        """One for each request."""

    def post(self, body: Body, request_id: str) -> None:
        import requests

        def call() -> requests.Response:
            own = {"Content-Type": "application/json", "Idempotency-Key": request_id}
            options = {"timeout": _TIMEOUT, "allow_redirects": False, **self.options}
            return requests.post(self._url, encoded(body), headers=self.headers | own, **options)

        try:
            answer = within(2 * _TIMEOUT, call)
        except Exception as error:
            raise PostFailed(f"{self.service} was not reached ({type(error).__name__})") from None
        if not 200 <= answer.status_code < 300:
            # Slack answers with one word. A longer answer may quote the request.
            is_word = re.fullmatch("[a-z_]{1,40}", answer.text) and answer.text not in self._url
            said = f"{self.service} answered {answer.status_code}" + f" {answer.text}" * bool(
                is_word
            )
            if answer.status_code in _ABOUT_THE_MESSAGE:
                raise Refused(said)
            if answer.status_code == 429 or "Retry-After" in answer.headers:
                raise Busy(said, min(max(_asked_to_wait(answer.headers), 1), _LONGEST_WAIT))
            raise PostFailed(said)


def encoded(body: Body) -> bytes:
    return json.dumps(body, ensure_ascii=False).encode()


def url_of(connection: Any, scheme: str, default: str = "") -> str:
    """Its host may be a whole URL. In a connection's URI, the path lands in `schema`."""
    host, schema = (connection.host or default).strip(), (connection.schema or "").strip()
    is_scheme = schema.lower() in ("http", "https")
    whole = host if "://" in host else f"{schema if is_scheme else scheme}://{host}"
    return checked(whole, connection.port, "" if is_scheme else schema)


def checked(url: str, port: int | None = None, path: str = "") -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            netloc = f"{parts.netloc}:{port}" if port and not parts.port else parts.netloc
            return parts._replace(netloc=netloc, path=joined(parts.path, path)).geturl()
    except ValueError:
        pass
    raise BadConnection("its host is not an http or https address")


def joined(start: str, rest: str) -> str:
    return f"{start.rstrip('/')}/{rest.lstrip('/')}" if rest else start


def _asked_to_wait(headers: Mapping[str, str]) -> float:
    asked = headers.get("Retry-After", "").strip()
    try:
        if asked[:1].isdecimal():
            return float(asked)
        until = parsedate_to_datetime(asked)
        return (until.replace(tzinfo=until.tzinfo or UTC) - now()).total_seconds()
    except ValueError:
        return _USUAL_WAIT
