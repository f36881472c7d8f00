"""Declares the `[audit]` options to Airflow."""

from typing import Any

from . import __version__
from .model.settings import OPTIONS

_SINCE_0_2 = ("snowflake_ingest", "routes", "repeat_interval", "watch", "watch_grace")


def _as_typed(default: object) -> str | None:
    if isinstance(default, tuple):
        return ",".join(default) or None
    return None if default is None else str(default)


def get_provider_info() -> dict[str, Any]:
    options = {
        option.name: {
            "description": option.metadata["meaning"],
            "version_added": "0.2.0" if option.name in _SINCE_0_2 else "0.1.0",
            "type": {bool: "boolean", int: "integer"}.get(type(option.default), "string"),
            "example": None,
            "default": _as_typed(option.default),
        }
        for option in OPTIONS
    }
    return {
        "package-name": "airflow-audit-listener",
        "name": "Audit listener",
        "description": "Audit rows, one trace per run and one mail per failed run.",
        "versions": [__version__],
        "config": {"audit": {"description": "airflow-audit-listener", "options": options}},
    }
