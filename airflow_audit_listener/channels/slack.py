"""Slack's incoming webhooks. Users' text goes only into `plain_text`."""

from html import escape
from typing import Any

from .http import BadConnection, Body, Webhook, checked, joined, url_of
from .message import Message, inert, text_of

_SECTIONS = 20  # of two blocks each; a message may have 50
_CHARACTERS = 3000  # of a block's text


class Slack(Webhook):
    service = "Slack"
    pause = 1

    def __init__(self, connection: Any) -> None:
        if not (token := (connection.password or "").strip()):
            raise BadConnection("its password must be the webhook's URL or token")
        if "://" not in token:
            token = joined(url_of(connection, "https", "hooks.slack.com/services"), token)
        super().__init__(connection, checked(token))

    def bodies(self, message: Message) -> list[Body]:
        content = message.content
        blocks = [{"type": "header", "text": _plain(inert(content.headline), 150)}]
        for section in content.sections[:_SECTIONS]:
            blocks.append({"type": "section", "text": _plain(text_of(section))})
            links = (f"<{escape(url)}|{text}>" for text, url in message.links(section).items())
            fitting = [
                {"type": "mrkdwn", "text": link} for link in links if len(link) <= _CHARACTERS
            ]
            if fitting:
                blocks.append(_context(fitting))
        blocks.append(_context([_plain(message.footer(_SECTIONS))]))
        preview = _plain(inert(content.title))["text"]
        return [{"text": preview, "mrkdwn": False, "unfurl_links": False, "blocks": blocks}]


def _plain(text: str, most: int = _CHARACTERS) -> Body:
    text = escape(text, quote=False)
    return {
        "type": "plain_text",
        "text": text[: most - 1] + "…" * (len(text) >= most),
        "emoji": False,
    }


def _context(elements: list[Body]) -> Body:
    return {"type": "context", "elements": elements}
