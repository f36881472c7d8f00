"""The reports as Snowflake views."""

from ..sinks.snowflake.tables import Table, Warehouse
from .catalog import REPORTS, sql_of, thresholds


def statements(warehouse: Warehouse) -> list[str]:
    events, runs = map(warehouse.beside, ("pipeline_audit_events", "pipeline_run_events"))
    values = {
        **dict.fromkeys(("events", "whole_runs", "history"), events),
        **dict.fromkeys(("runs", "run_history"), runs),
        "now": "CURRENT_TIMESTAMP()",
        **thresholds(),
    }
    queries = {
        events: _once_each(warehouse.attempts, ",\n    t.details:cause::VARCHAR AS cause"),
        runs: _once_each(warehouse.runs, ""),
    }
    for name in REPORTS:
        queries[warehouse.beside(f"pipeline_{name}")] = sql_of(name, "snowflake", values)
    return [f"CREATE OR REPLACE VIEW {view} COPY GRANTS AS\n{sql}" for view, sql in queries.items()]


def _once_each(table: Table, more_columns: str) -> str:
    columns = ",\n".join(f"    t.{name}" for name in table.all_columns)
    return (
        "-- One row per audit_id: Snowflake enforces no keys.\n"
        f"SELECT\n{columns}{more_columns}\nFROM {table.name} AS t\n"
        "WHERE t.audit_id IS NOT NULL\n"
        "QUALIFY ROW_NUMBER() OVER (PARTITION BY t.audit_id ORDER BY t.loaded_at) = 1"
    )
