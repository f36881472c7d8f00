"""The secrets in Airflow's connections and variables, and in the environment."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import parse_qsl, unquote, urlsplit

from airflow.models.crypto import get_fernet
from sqlalchemy import select
from sqlalchemy.engine import Connection

from ..secrets import is_sensitive
from .models import connection, variable

_SHORTEST = 5  # as for Airflow's own masker


def read(db: Connection) -> list[str]:
    named = list(os.environ.items())
    for row in db.execute(select(connection)):
        named.append(("password", decrypted(row.password, row.is_encrypted)))
        named.append(("extra", decrypted(row.extra, row.is_extra_encrypted)))
    named += [
        (row.key, decrypted(row.val, row.is_encrypted)) for row in db.execute(select(variable))
    ]
    found = {secret for name, value in named for secret in _within(value, is_sensitive(name))}
    return [secret for secret in found if len(secret) >= _SHORTEST]


def decrypted(text: str | None, is_encrypted: bool) -> str:
    with suppress(Exception):  # what we cannot decrypt, a DAG file could not read either
        return get_fernet().decrypt(text.encode()).decode() if text and is_encrypted else text or ""
    return ""


def _within(value: object, is_secret: bool) -> Iterator[str]:
    if isinstance(value, dict):
        for name, part in value.items():
            yield from _within(part, is_secret or is_sensitive(name))
    elif isinstance(value, list):
        for part in value:
            yield from _within(part, is_secret)
    elif isinstance(value, str):
        if is_secret:
            yield value
        with suppress(ValueError, RecursionError):
            if value.startswith(("{", "[")):
                yield from _within(json.loads(value), is_secret)
            elif "://" in value:
                url = urlsplit(value)
                yield unquote(url.password or "")
                yield from _within(dict(parse_qsl(url.query)), is_secret)
