"""Audit rows, one trace per run and one mail per failed run, for Apache Airflow."""

# Airflow imports this package in the middle of `import airflow`, so the names load on first use.
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .capture.api import get_meter, get_tracer, instrument_task, instrument_task_context, record

__version__ = "0.2.0"
__all__ = ["get_meter", "get_tracer", "instrument_task", "instrument_task_context", "record"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.capture.api"), name)
