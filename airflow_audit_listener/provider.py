"""Declares the `[audit]` options to Airflow."""

from typing import Any

from . import __version__
from .model.settings import OPTIONS


def get_provider_info() -> dict[str, Any]:
    options = {
        option.name: {
            "description": option.metadata["meaning"],
            "version_added": "0.2.0" if option.name in ("routes", "repeat_interval") else "0.1.0",
            "type": {bool: "boolean", int: "integer"}.get(type(option.default), "string"),
            "example": None,
            "default": None if option.default in (None, ()) else str(option.default),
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
