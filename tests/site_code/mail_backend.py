"""An `email_backend` with the signature that SES and SendGrid have."""

import json

from kit import HOME


def send(to, subject, html_content, from_email=None, custom_headers=None, **_):
    with (HOME / "backend-mail").open("a") as sent:
        print(json.dumps([to, subject, from_email, custom_headers]), file=sent)
