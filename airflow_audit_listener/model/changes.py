"""Changes: what someone did to a DAG, a run, a variable, a connection or a pool."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple, cast

from . import ids
from .events import CHANGE, Event
from .stored import Details

ABSENT, PRESENT = "absent", "present"
# How long a request may take to show. Each look reads the log and the tables this far back.
API_EFFECT, CLI_EFFECT = timedelta(seconds=10), timedelta(minutes=1)
NO_RUN = ""  # the `run_key` of a change that is not kept with a run


class Change(NamedTuple):
    action: str
    at: datetime
    target: str
    dag_id: str = ""
    actor: str | None = None
    details: Mapping[str, Any] = {}
    identity: tuple[str | int | datetime, ...] = ()  # where its target and time cannot serve

    def event(self, deployment: str, run_key: str = NO_RUN) -> Event:
        identity = self.identity or (self.target, self.at)
        audit_id = ids.digest(deployment, run_key, self.action, self.dag_id, *identity)
        details = cast(Details, {name: value for name, value in self.details.items() if value})
        return Event(
            audit_id=audit_id,
            attempt_id=audit_id,
            deployment=deployment,
            dag_id=self.dag_id,
            run_id=details.get("run_id", ""),
            phase=CHANGE,
            status="",
            event_time=self.at,
            source="reconciler",
            action=self.action,
            actor=self.actor,
            target=self.target,
            details=details or None,
            run_key=run_key,
            pass_id="",
        )


@dataclass(kw_only=True, slots=True)
class Thing:
    """A DAG, variable, connection or pool as it was last seen. It holds no value, only digests."""

    id: str = ""
    kind: str
    name: str
    state: str = ABSENT  # or PRESENT, which for a DAG is "pause", "unpause" or "drain"
    stored: str = ""  # of its row, which also changes when it is merely encrypted again
    fields: dict[str, str] = field(default_factory=dict)  # these change with the Fernet key
    asked_at: datetime | None = None  # by the last request that is accounted for

    def fields_changed_in(self, later: "Thing") -> list[str]:
        shared = self.fields.keys() & later.fields.keys() if self.stored != later.stored else ()
        return sorted(name for name in shared if self.fields[name] != later.fields[name])


class Request(NamedTuple):
    """An entry in Airflow's event log. It is made first, and stays if the request then fails."""

    kind: str
    name: str | None  # None if the log does not say
    verb: str  # "create", "update", "set", "delete", "toggle", or the state that it gives a DAG
    at: datetime
    actor: str | None
    via: str
    dag_id: str | None = None
    values: Mapping[str, str] = {}  # digests, as in `Thing.fields`
    dag_run_id: int = 0  # all that Airflow 2's list of runs logs
