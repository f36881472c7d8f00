"""The Variable through which tasks learn whether a courier is able to mail."""

from collections.abc import Collection
from datetime import datetime, timedelta

from ...model.events import now
from ..config import AIRFLOW
from ..keys import HEARTBEAT

PATIENCE = timedelta(minutes=10)
_MAX_DAGS = 100
_ALL_DAGS = "*"


def publish(working_at: datetime, but_not_for: Collection[str]) -> None:
    """`but_not_for` names DAGs whose failures we may be unable to tell of."""
    from airflow.models.variable import Variable

    dags = sorted(but_not_for) if len(but_not_for) <= _MAX_DAGS else [_ALL_DAGS]
    value = " ".join([working_at.isoformat(), *dags])
    Variable.set(HEARTBEAT, value, "Kept by airflow-audit-listener; do not edit.")


def mail_is_working(dag_id: str) -> bool:
    """Called in a task's process. Any doubt is a no: a duplicate beats a miss."""
    try:
        if AIRFLOW.has_task_sdk:
            from airflow.sdk import Variable

            value = Variable.get(HEARTBEAT)
        else:  # Variable.get would commit and close the session of the task's failure handling
            from airflow.models.variable import Variable
            from airflow.settings import engine
            from sqlalchemy.orm import Session

            with Session(engine) as session:
                value = session.query(Variable).filter_by(key=HEARTBEAT).one().val
        working_at, *but_not_for = value.split()
        is_fresh = now() - datetime.fromisoformat(working_at) < PATIENCE
        return is_fresh and {dag_id, _ALL_DAGS}.isdisjoint(but_not_for)
    except Exception:
        return False
