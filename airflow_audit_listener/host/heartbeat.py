"""The Variable through which tasks learn whether a courier is able to mail."""

from datetime import datetime, timedelta

from ..events import now
from .config import VERSION

VARIABLE = "audit_mail_heartbeat"
PATIENCE = timedelta(minutes=10)


def publish(working_at: datetime) -> None:
    from airflow.models.variable import Variable

    Variable.set(VARIABLE, working_at.isoformat(), "Kept by airflow-audit-listener; do not edit.")


def mail_is_working() -> bool:
    """Called in a task's process. Any doubt is a no: a duplicate beats a miss."""
    try:
        if VERSION >= (3, 0):
            from airflow.sdk import Variable

            working_at = Variable.get(VARIABLE)
        else:  # Variable.get would commit and close the session of the task's failure handling
            from airflow.models.variable import Variable
            from airflow.settings import engine
            from sqlalchemy.orm import Session

            with Session(engine) as session:
                working_at = session.query(Variable).filter_by(key=VARIABLE).one().val
        return now() - datetime.fromisoformat(working_at) < PATIENCE
    except Exception:
        return False
