"""Operators as a DAG file builds them: muting, `end_from_trigger`, and what they touched."""

import re
from typing import Any

from ...model.addresses import parse_addresses
from ...model.notes import MAX_RECIPIENTS
from ..config import AIRFLOW, flag, multi_team
from ..keys import MUTED
from ..secrets import is_sensitive
from .lineage import behind_aliases

_LEFT_ON = "audit_mail_left_on"
_HIDDEN = "_audit_end_from_trigger"
_TARGET = re.compile(r"external|path|key$|prefix|bucket|object|blob|endpoint|table|queue|topic")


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
    arguments = _arguments(task)
    we_can_mail = AIRFLOW.is_tested and not multi_team() and parse_addresses(arguments.get("email"))
    if not we_can_mail:
        return
    wanted = arguments.get("email_on_failure")
    if wanted is None:
        wanted = flag("email", "default_email_on_failure", True)
    if wanted and not (_is_mapped(task) and _expands_mail_arguments(task)):
        task.dag.default_args.setdefault(MUTED, []).append(task.task_id)
        _set(task, "email_on_retry", False)
        if _is_parsed_to_be_run(task):
            task.dag.default_args[_LEFT_ON] = task.task_id
        else:
            _set(task, "email_on_failure", False)


def _is_parsed_to_be_run(task: Any) -> bool:
    """Airflow 2 calls some of a task's code before our start hook, which is then too late."""
    if AIRFLOW.has_task_sdk:
        return False
    from airflow.utils.dag_parsing_context import get_parsing_context

    return bool(get_parsing_context() == (task.dag_id, task.task_id))


def is_muted(task: Any) -> bool:
    return task is not None and task.task_id in task.dag.default_args.get(MUTED, ())


def restore_failure_mail(task: Any) -> None:
    if is_muted(task) and task.dag.default_args.get(_LEFT_ON) != task.task_id:
        _set(task, "email_on_failure", True)


def stop_failure_mail(task: Any) -> None:
    _set(task, "email_on_failure", False)


def recipients_now(task: Any) -> tuple[str, ...] | None:
    """Those whom Airflow would mail at this moment. None if only Airflow can work that out."""
    arguments = _arguments(task)
    if not (arguments.get("email_on_failure") and arguments.get("email")):
        return ()
    named = parse_addresses(arguments["email"])
    return named if 0 < len(named) <= MAX_RECIPIENTS else None


def _is_mapped(task: Any) -> bool:
    return hasattr(task, "partial_kwargs")


def _arguments(task: Any) -> dict[str, Any]:
    arguments: dict[str, Any] = task.partial_kwargs if _is_mapped(task) else vars(task)
    return arguments


def _expands_mail_arguments(task: Any) -> bool:
    expanded = getattr(getattr(task, "expand_input", None), "value", {})
    listed = expanded if isinstance(expanded, list) else [expanded]
    if not all(isinstance(kwargs, dict) for kwargs in listed):  # they come from an XCom
        return not task._disallow_kwargs_override
    return any(name in kwargs for kwargs in listed for name in ("email", "email_on_failure"))


def _set(task: Any, name: str, value: bool) -> None:
    if _is_mapped(task):  # its attributes are read-only or absent
        task.partial_kwargs[name] = value
    else:
        setattr(task, name, value)


def assets(task: Any, read: list[Any], written: list[Any]) -> dict[str, list[Any]]:
    """Those that it declares, and those that its hooks touched."""
    inlets, outlets = (list(getattr(task, name, None) or ()) for name in ("inlets", "outlets"))
    plain = [one for one in outlets if not type(one).__name__.endswith("Alias")]
    resolved = behind_aliases() if len(plain) < len(outlets) else []
    found = {"inlets": inlets + read, "outlets": plain + resolved + written}
    return {name: listed for name, listed in found.items() if listed}


def asset_names(listed: list[Any]) -> list[str]:
    def name(asset: Any) -> str:
        names = (getattr(asset, attribute, None) for attribute in ("uri", "url", "name"))
        return str(next(filter(None, names), type(asset).__name__))

    return list(dict.fromkeys(one if isinstance(one, str) else name(one) for one in listed))


def query_ids(task: Any) -> list[str]:
    # Only what is stored already: a property could fetch a Connection, or run the user's code.
    own = getattr(task, "__dict__", {})
    found = (held.get("query_ids") for held in (own, getattr(own.get("_hook"), "__dict__", {})))
    listed = (one for ids in found if isinstance(ids, list) for one in ids)
    return list(dict.fromkeys(one for one in listed if isinstance(one, str)))


def is_sensor(task: Any) -> bool:
    return "poke_interval" in vars(task)


def awaited(sensor: Any) -> list[object]:
    """The names and addresses among its arguments. Never SQL, parameters or a callable's own."""
    names = [*filter(_TARGET.search, sensor.template_fields), "http_conn_id"]
    values = (vars(sensor).get(name) for name in names if not is_sensitive(name))
    return [value for value in values if value and isinstance(value, str | list | tuple)]
