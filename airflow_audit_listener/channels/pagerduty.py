"""PagerDuty's Events API v2. What was first told together is one alert, and is resolved as one."""

from typing import Any
from urllib.parse import urlsplit

from ..model.notices import RECOVERY, REMINDER
from ..plumbing.batching import grouped
from ..plumbing.text import one_line
from .content import Section
from .http import BadConnection, Body, Webhook, joined, url_of
from .message import Message, inert, text_of

_SECTIONS = 50


class PagerDuty(Webhook):
    service = "PagerDuty"

    def __init__(self, connection: Any) -> None:
        self._routing_key = (connection.password or "").strip()
        if not self._routing_key:
            raise BadConnection("its password must be the integration key")
        url = url_of(connection, "https", "events.pagerduty.com")
        super().__init__(
            connection, url if urlsplit(url).path.strip("/") else joined(url, "v2/enqueue")
        )

    def bodies(self, message: Message) -> list[Body]:
        events: list[Body] = []
        is_news = message.content.notice.form not in (REMINDER, RECOVERY)
        alerts = grouped(
            message.content.sections, lambda one: message.alerts.get(one.topic, one.topic)
        )
        for key, sections in alerts.items():
            address = {"routing_key": self._routing_key, "dedup_key": key}
            is_failing = not sections[0].outcome
            if is_failing or (is_news and key not in message.open_before):
                events.append(address | _trigger(message, sections))
            if not is_failing and key not in message.open_after:
                events.append(address | {"event_action": "resolve"})
        return events


def _trigger(message: Message, sections: list[Section]) -> Body:
    first, shown = sections[0], sections[:_SECTIONS]
    is_whole = len(sections) == len(message.content.sections)
    summary = message.content.title if is_whole else f"{first.dag_id} - {first.example}"
    details = {"incidents": list(map(text_of, shown)), "notice": message.footer(len(shown))}
    return {
        "event_action": "trigger",
        "payload": {
            "summary": one_line(inert(summary), 1024),
            "source": message.deployment,
            "severity": "info" if first.outcome else "error",
            "component": first.dag_id,
            "class": first.kind,
            "custom_details": details,
        },
        "links": [{"href": url, "text": text} for text, url in message.links(first).items()],
    }
