"""An Adaptive Card for Microsoft Teams. Users' text goes in a TextRun, which has no markup."""

from .http import Body, encoded
from .message import Message, inert, text_of
from .webhook import Json

_MAX_BYTES = 24_000  # Teams takes about 28 KB
_SECTIONS = (20, 10, 5, 2, 1)


class Teams(Json):
    service = "Teams"
    pause = 0.25

    def bodies(self, message: Message) -> list[Body]:
        cards = (_card(message, shown) for shown in _SECTIONS)
        return [
            next((card for card in cards if len(encoded(card)) <= _MAX_BYTES), _card(message, 0))
        ]


def _card(message: Message, shown: int) -> Body:
    colour = "Good" if message.content.has_recovered else "Attention"
    body = [_text(inert(message.content.headline), weight="Bolder", size="Medium", color=colour)]
    for section in message.content.sections[:shown]:
        first, *others = text_of(section).split("\n")
        body += [_text(first, weight="Bolder") | {"separator": True}, *map(_text, others)]
        if links := message.links(section).items():
            actions = [{"type": "Action.OpenUrl", "title": text, "url": url} for text, url in links]
            body.append({"type": "ActionSet", "actions": actions})
    body.append(_text(message.footer(shown), size="Small", isSubtle=True))
    card = {"type": "AdaptiveCard", "version": "1.4", "body": body}
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}


def _text(text: str, **style: object) -> Body:
    return {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text, **style}]}
