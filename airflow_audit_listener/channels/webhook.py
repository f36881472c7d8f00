"""JSON for any HTTP endpoint. Keys may be added; any other change raises `version`."""

from typing import Any

from ..model.settings import boolean
from ..plumbing.batching import batches
from .content import Section
from .http import Body, Webhook, joined, url_of
from .message import Message

_VERSION = 1
_INCIDENTS = 100  # in one request
_TASKS = 100
_NOT_HEADERS = (
    "format endpoint verify verify_ssl cert proxy proxies timeout stream allow_redirects "
    "max_redirects trust_env check_response srv_lookup"
)


class Json(Webhook):
    service = "the webhook"

    def __init__(self, connection: Any) -> None:
        """Reads the connection as Airflow's HttpHook does."""
        extra = connection.extra_dejson
        url = url_of(connection, connection.conn_type.lower())
        super().__init__(connection, joined(url, extra.get("endpoint", "")))
        self.headers = {
            k: str(v) for k, v in extra.items() if k.lower() not in _NOT_HEADERS.split()
        }
        self.options |= {"cert": extra.get("cert"), "verify": _verify(extra)}
        if connection.login:
            self.options["auth"] = (connection.login, connection.password or "")

    def bodies(self, message: Message) -> list[Body]:
        content = message.content
        parts = list(batches(content.sections, _INCIDENTS))
        return [
            {
                "version": _VERSION,
                "id": content.id,
                "part": number,
                "parts": len(parts),
                "type": content.notice.form,
                "deployment": message.deployment,
                "title": content.title,
                "runs": content.notice.runs,
                "incidents": [_incident(message, section) for section in sections],
            }
            for number, sections in enumerate(parts, 1)
        ]


def _verify(extra: dict[str, Any]) -> bool | str:
    given = str(extra.get("verify", extra.get("verify_ssl", True)))
    try:
        return boolean(given)
    except ValueError:
        return given  # the path of a certificate bundle


def _incident(message: Message, section: Section) -> Body:
    incident = section.incident
    return {
        "id": incident and incident.id,
        "dag_id": section.dag_id,
        "kind": section.kind,
        "cause": section.cause,
        "example": section.example,
        "opened_at": incident and incident.opened_at.isoformat(),
        "resolved_at": incident and incident.resolved_at and incident.resolved_at.isoformat(),
        "tasks": list(filter(None, section.tasks))[:_TASKS],
        "runs": section.runs,
        "run_ids": section.run_ids,
        "url": section.url or None,
        "incident_url": section.incident_url or None,
        "log_url": message.log_urls.get(section.seq) or None,
    }
