"""Airflow's tables. They are queried through Core, so no ORM filter hides earlier tries."""

from importlib import import_module
from typing import Any

from sqlalchemy import bindparam, null
from sqlalchemy.orm import configure_mappers

from ...model.snapshots import RunRef
from ..config import AIRFLOW, UnsupportedAirflow


def _table(module: str, model: str, needed: str, package: str = "models") -> Any:
    try:
        table = getattr(import_module(f"airflow.{package}.{module}"), model).__table__
        for name in needed.split():
            getattr(table.c, name)
    except (ImportError, AttributeError) as moved:
        raise UnsupportedAirflow(
            f"airflow-audit-listener does not know the tables of Airflow {AIRFLOW.version} "
            f"({model}: {moved}). Nothing is audited and Airflow's own mail stays on. "
            "Upgrade the package; it then catches up."
        ) from None
    return table


def load_all() -> None:
    """Call before starting threads.

    A query can make SQLAlchemy import all of Airflow's models under its own lock. That deadlocks
    with a thread that is importing one of them.
    """
    configure_mappers()


def of_run(table: Any) -> Any:
    """Of the run that `bound` names. Building a statement takes longer than running it."""
    return (table.c.dag_id == bindparam("dag")) & (table.c.run_id == bindparam("run"))


def bound(ref: RunRef) -> dict[str, Any]:
    return {"number": ref.id, "dag": ref.dag_id, "run": ref.run_id}


def optional(table: Any, names: str) -> list[Any]:
    """Columns that only some versions have."""
    return [table.c[name] if name in table.c else null().label(name) for name in names.split()]


ATTEMPT_COLUMNS = (
    "task_id try_number max_tries state pid next_method queued_dttm start_date end_date "
    "updated_at operator custom_operator_name hostname pool queue"
)
RUN_COLUMNS = (
    "id dag_id run_id state run_type clear_number data_interval_start data_interval_end "
    "queued_at start_date end_date updated_at"
)

dag_run = _table("dagrun", "DagRun", RUN_COLUMNS)
dag = _table("dag", "DagModel", "dag_id has_import_errors fileloc owners")
dag_tag = _table("dag", "DagTag", "dag_id name")
import_error = _table("errors", "ParseImportError", "filename stacktrace")
connection = _table("connection", "Connection", "password extra is_encrypted is_extra_encrypted")
job = _table("job", "Job", "job_type state start_date latest_heartbeat", package="jobs")
variable = _table("variable", "Variable", "id key val is_encrypted")
event_log = _table("log", "Log", "dttm event dag_id run_id task_id map_index try_number extra")
reschedule = _table("taskreschedule", "TaskReschedule", "start_date")
serialized_dag = _table(
    "serialized_dag", "SerializedDagModel", "data data_compressed dag_hash last_updated"
)
_asset = "asset" if AIRFLOW.has_renamed_columns else "dataset"
asset_event = _table(_asset, f"{_asset.title()}Event", "source_task_id source_map_index timestamp")
consumed_event = import_module(f"airflow.models.{_asset}").association_table
pool = _table("pool", "Pool", "pool slots")
dag_version: Any = None
backfill: Any = None
if AIRFLOW.has_dag_versions:
    dag_version = _table("dag_version", "DagVersion", "version_number bundle_name bundle_version")
    backfill = _table("backfill", "Backfill", "from_date to_date created_at")
approval: Any = AIRFLOW.has_approvals and _table(
    "hitl", "HITLDetail", "responded_by chosen_options"
)
history: Any = None
if AIRFLOW.has_one_table_of_tries:
    _needed = f"{ATTEMPT_COLUMNS} id working_set region_id region_index"
    task_instance = _table("taskinstance", "TaskInstance", _needed)
    xcom = _table("xcom", "XComModelV2", "task_instance_id key value")
    _table("dynamic_region", "DynamicRegion", "node_id")
else:
    task_instance = _table("taskinstance", "TaskInstance", ATTEMPT_COLUMNS)
    history = _table("taskinstancehistory", "TaskInstanceHistory", ATTEMPT_COLUMNS)
    _model = "XComModel" if AIRFLOW.has_task_sdk else "BaseXCom"
    xcom = _table("xcom", _model, "dag_id run_id task_id map_index key value")
