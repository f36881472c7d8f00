"""Requests in Airflow's event log to change a DAG, a variable, a connection or a pool."""

import ast
import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from sqlalchemy import bindparam, select
from sqlalchemy.engine import Connection

from ...model.changes import Request
from ..config import AIRFLOW
from . import things
from .actions import actor_of
from .models import event_log as log

_NAMED_BY = {
    "dag": ("dag_id",),
    "run": ("dag_run_id",),
    "variable": ("variable_key", "key"),
    "connection": ("connection_id", "conn_id"),
    "pool": ("pool_name", "name", "pool"),
}
_SHOWN = ("slots", "conn_type", "host", "port", "login", "description")  # logged as they are sent
_NEEDS = {"post_variable": "value", "post_connection": "conn_type", "post_pool": "slots"}
_STATES = {"paused": "pause", "active": "unpause", "draining": "drain"}
_STATES |= {"true": "pause", "false": "unpause"}

# By event: its kind, and its verb unless the request has that. Airflow 2's names have a dot.
_EVENTS: dict[str, tuple[str, str | None]] = {
    **dict.fromkeys(("patch_dag", "patch_dags", "bulk_dags", "paused"), ("dag", None)),
    **dict.fromkeys(("cli_dag_pause", "drain_completed"), ("dag", "pause")),
    "cli_dag_unpause": ("dag", "unpause"),
    **dict.fromkeys(("delete_dag", "cli_dag_delete", "delete"), ("dag", "delete")),
    **dict.fromkeys(("delete_dag_run", "dagrun.delete", "action_muldelete"), ("run", "delete")),
    "bulk_dag_runs": ("run", None),
    "cli_variables_set": ("variable", "set"),
    "cli_variables_delete": ("variable", "delete"),
    **dict.fromkeys(("cli_variables_import", "variable.varimport"), ("variable", "set")),
    **dict.fromkeys(
        ("cli_connections_add", "create_default_connections"), ("connection", "create")
    ),
    "cli_connections_delete": ("connection", "delete"),
    "cli_connections_import": ("connection", "set"),
    **dict.fromkeys(("cli_pool_set", "cli_pool_import"), ("pool", "set")),
    "cli_pool_delete": ("pool", "delete"),
    **dict.fromkeys(("create_backfill", "cli_create_backfill"), ("backfill", "create")),
    "cli_dag_backfill": ("backfill", "create"),
    "update_hitl_detail": ("approval", "create"),
}
for _kind in ("variable", "connection", "pool"):
    _EVENTS[f"bulk_{_kind}s"] = (_kind, None)
    for _verb, _method, _view in (
        ("create", "post", "create"),
        ("update", "patch", "edit"),
        ("delete", "delete", "delete"),
    ):
        _EVENTS[f"{_method}_{_kind}"] = _EVENTS[f"{_kind}.{_view}"] = (_kind, _verb)
_EVENTS |= {f"{via}.{name}": _EVENTS[name] for name in _EVENTS for via in ("api", "ui")}
_EVENTS["api.variable.create"] = _EVENTS["ui.variable.create"] = ("variable", "set")

_SINCE = select(log).where(log.c.event.in_(sorted(_EVENTS)), log.c.dttm > bindparam("since"))


def read(db: Connection, since: datetime, secret: str) -> list[Request]:
    found: list[Request] = []
    for row in db.execute(_SINCE.order_by(log.c.dttm), {"since": since}).all():
        try:
            found += _requests(row, secret)
        except (ValueError, TypeError, AttributeError, LookupError, SyntaxError):
            continue  # a request is logged before it is checked, so it can be anything
    return found


def _requests(row: Any, secret: str) -> Iterator[Request]:
    kind, verb = _EVENTS[row.event]
    is_schedulers = (row.event, row.owner) == ("paused", "scheduler")
    body: dict[str, Any] = {"is_paused": True} if is_schedulers else json.loads(row.extra or "{}")
    body = {"dag_id": row.dag_id, "dag_run_id": row.run_id} | body
    if "full_command" in body:
        body |= _of_command(row.event, ast.literal_eval(body["full_command"]), kind)
    for one, own_verb in _entities(body, kind) if "actions" in body else [(body, verb)]:
        if kind == "dag" and own_verb in (None, "update"):
            own_verb = _STATES[str(one.get("scheduling_state") or one["is_paused"]).lower()]
            if not (AIRFLOW.logs_which_way_a_dag_is_paused or is_schedulers):
                own_verb = "toggle"
        if own_verb and not one.get("dry_run") and _is_well_formed(row.event, one):
            name = next(filter(None, map(one.get, _NAMED_BY.get(kind, ()))), None)
            sent = (column for column in _SHOWN if one.get(column) not in (None, "***"))
            yield Request(
                kind,
                None if name in (None, "~") else str(name),
                own_verb,
                row.dttm,
                actor_of(row),
                row.event,
                one["dag_id"],
                {column: things.digest(secret, one[column]) for column in sent},
                int(one.get("rowid") or one.get("pk") or 0) if kind == "run" else 0,
            )


def _is_well_formed(event: str, body: dict[str, Any]) -> bool:
    """The commonest reasons for a refusal that the tables would not show."""
    numbers = (str(body[name]) for name in ("slots", "port") if body.get(name))
    is_complete = _NEEDS.get(event.removeprefix("api."), "dag_id") in body
    return is_complete and all(number.lstrip("-").isdecimal() for number in numbers)


def _entities(body: dict[str, Any], kind: str) -> Iterator[tuple[dict[str, Any], str | None]]:
    for action in body["actions"]:
        verb = "set" if action.get("action_on_existence") == "overwrite" else action["action"]
        for entity in action["entities"]:
            own = {_NAMED_BY[kind][0]: entity} if isinstance(entity, str) else entity
            yield body | {name: value for name, value in own.items() if value is not None}, verb


def _of_command(event: str, words: list[str], kind: str) -> dict[str, object]:
    """Such as `airflow variables set NAME VALUE`."""
    if kind in ("dag", "backfill"):
        is_pattern = any(word.startswith("--treat") for word in words)
        return {"dry_run": not {"--dry-run", "-n"}.isdisjoint(words)} | (
            {"dag_id": None} if is_pattern else {}
        )
    is_name = len(words) > 3 and not words[3].startswith("-") and not event.endswith("import")
    return {_NAMED_BY[kind][0]: words[3] if is_name else None}
