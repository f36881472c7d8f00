"""Changes of which Airflow's tables keep the time: versions, backfills and approvals."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from sqlalchemy import exists, select
from sqlalchemy.engine import Connection

from ...model.changes import CLI_EFFECT, Change, Request
from ...model.events import label_of
from ..config import AIRFLOW
from ..secrets import redact
from .attempts import LIVE
from .models import approval, backfill, dag_run, dag_version, optional, task_instance


def versions(db: Connection, since: datetime) -> Iterator[Change]:
    if AIRFLOW.has_dag_versions:
        for row in db.execute(select(dag_version).where(dag_version.c.created_at > since)):
            bundle = {"bundle_name": row.bundle_name, "bundle_version": row.bundle_version}
            yield Change(
                "dag_version", row.created_at, str(row.version_number), row.dag_id, details=bundle
            )


def backfills(db: Connection, since: datetime, requests: Sequence[Request]) -> Iterator[Change]:
    if not AIRFLOW.has_dag_versions:  # Airflow 2 has only the command and its runs
        for one in requests:
            own = (dag_run.c.dag_id == one.dag_id, dag_run.c.run_type == "backfill")
            if db.scalar(select(exists().where(*own, dag_run.c.updated_at > one.at))):
                dag_id = str(one.dag_id)
                yield Change("backfill", one.at, dag_id, dag_id, one.actor, {"via": one.via})
        return
    columns = (backfill.c[name] for name in ("dag_id", "from_date", "to_date", "created_at"))
    query = select(*columns, *optional(backfill, "triggering_user_name"))
    for dag_id, first, last, at, user in db.execute(query.where(backfill.c.created_at > since)):
        asked = (one for one in reversed(requests) if at - CLI_EFFECT < one.at <= at)
        request = next((one for one in asked if one.dag_id in (None, dag_id)), None)
        details = {"first_date": first.isoformat(), "last_date": last.isoformat()}
        actor = user or (request and request.actor)
        yield Change(
            "backfill", at, dag_id, dag_id, actor, details | {"via": request and request.via}
        )


def approvals(db: Connection, since: datetime) -> Iterator[Change]:
    """With the options that were chosen, and never what was typed."""
    if not AIRFLOW.has_approvals:
        return
    live, answer = task_instance.c, approval.c
    query = LIVE.add_columns(
        live.dag_id, live.run_id, answer.responded_at, answer.responded_by, answer.chosen_options
    )
    for row in db.execute(query.where(answer.ti_id == live.id, answer.responded_at > since)):
        user = (row.responded_by or {}).get("name")  # none if it timed out
        chosen = [redact(option, 250) for option in (row.chosen_options or ())[:100]]
        yield Change(
            "approval",
            row.responded_at,
            label_of(row.task_id, row.map_index),
            row.dag_id,
            user and redact(user, 250),
            {"run_id": row.run_id, "chosen": chosen},
        )
