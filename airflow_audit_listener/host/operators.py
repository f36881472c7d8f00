"""Operators as a DAG file builds them: muting, `end_from_trigger`, and what they touched."""

from typing import Any

from ..addresses import parse_addresses
from .config import IS_TESTED, flag, multi_team

# In `default_args`, the one place for our data that reaches the serialized DAG on every version.
MUTED = "audit_muted_task_ids"
_HIDDEN = "_audit_end_from_trigger"


def hide_end_from_trigger(dag: Any) -> None:
    """Airflow refuses this flag beside any listener. It checks between the two policy hooks."""
    for task in dag.task_dict.values():
        if getattr(task, "end_from_trigger", False):
            task.end_from_trigger = False
            setattr(task, _HIDDEN, True)


def restore_end_from_trigger(task: Any) -> None:
    if getattr(task, _HIDDEN, False):
        delattr(task, _HIDDEN)
        task.end_from_trigger = True


def mute(task: Any) -> None:
    """Switch off Airflow's mail for a task whose failure we will mail."""
    mapped = hasattr(task, "partial_kwargs")
    arguments = task.partial_kwargs if mapped else vars(task)
    if not IS_TESTED or multi_team() or not parse_addresses(arguments.get("email")):
        return
    wanted = arguments.get("email_on_failure")
    if wanted is None:
        wanted = flag("email", "default_email_on_failure", True)
    if wanted and not (mapped and _expands_mail_arguments(task)):
        task.dag.default_args.setdefault(MUTED, []).append(task.task_id)
        _set(task, "email_on_failure", False)
        _set(task, "email_on_retry", False)


def is_muted(task: Any) -> bool:
    return task is not None and task.task_id in task.dag.default_args.get(MUTED, ())


def unmute(task: Any) -> None:
    _set(task, "email_on_failure", True)


def _expands_mail_arguments(task: Any) -> bool:
    expanded = getattr(getattr(task, "expand_input", None), "value", None)
    listed = expanded if isinstance(expanded, list) else [expanded]
    names = {name for kwargs in listed if isinstance(kwargs, dict) for name in kwargs}
    return not names.isdisjoint(("email", "email_on_failure"))


def _set(task: Any, name: str, value: bool) -> None:
    if hasattr(task, "partial_kwargs"):  # a mapped operator's attributes are read-only or absent
        task.partial_kwargs[name] = value
    else:
        setattr(task, name, value)


def touched(task: Any) -> dict[str, list[str]]:
    found = {
        "inlets": [_asset_name(asset) for asset in getattr(task, "inlets", None) or ()],
        "outlets": [_asset_name(asset) for asset in getattr(task, "outlets", None) or ()],
        "query_ids": _query_ids(task),
    }
    return {name: values for name, values in found.items() if values}


def _asset_name(asset: Any) -> str:
    names = (getattr(asset, attribute, None) for attribute in ("uri", "url", "name"))
    return str(next(filter(None, names), type(asset).__name__))


def _query_ids(task: Any) -> list[str]:
    # Only a hook that the operator has already built: the property would fetch a Connection.
    holders = (task, getattr(task, "__dict__", {}).get("_hook"))
    found = (getattr(holder, "query_ids", None) for holder in holders)
    return list(dict.fromkeys(str(one) for ids in found if isinstance(ids, list) for one in ids))
