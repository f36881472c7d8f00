"""The reports as Snowflake views."""

from ..sinks.snowflake.tables import Table, Warehouse
from .catalog import REPORTS, errors, sql_of, thresholds


def statements(warehouse: Warehouse) -> list[str]:
    events, runs = map(warehouse.beside, ("pipeline_audit_events", "pipeline_run_events"))
    incidents = warehouse.beside("pipeline_incident_states")
    changes, tables = warehouse.beside("pipeline_change_events"), warehouse.tables
    values = {
        "changes": changes,
        **dict.fromkeys(("events", "whole_runs", "history"), events),
        **dict.fromkeys(("runs", "run_history"), runs),
        "incidents": incidents,
        "loads": _loads(events),
        "is_strict": False,
        "now": "CURRENT_TIMESTAMP()",
        **thresholds(),
    }
    named = errors("t.details:cause::VARCHAR", "t.details:example::VARCHAR")
    queries = {
        events: _once_each(tables["attempts"], named),
        runs: _once_each(tables["runs"], {}),
        changes: _once_each(tables["changes"], {}),
        incidents: _latest(tables["incidents"]),
    }
    for name in REPORTS:
        queries[warehouse.beside(f"pipeline_{name}")] = sql_of(name, "snowflake", values)
    return [_view(name, sql) for name, sql in queries.items()]


def costs(warehouse: Warehouse) -> str:
    """Apart from the others, since it needs a grant of its own and the journal cannot answer it."""
    sql = sql_of("costs", "snowflake", {"events": warehouse.beside("pipeline_audit_events")})
    return _view(warehouse.beside("pipeline_costs"), sql)


def _loads(events: str) -> str:
    return f"""(
        SELECT
            e.*,
            1 AS is_wanted,
            1 AS is_compared,
            NULLIF(
                DATEDIFF('second', e.data_interval_start, e.data_interval_end), 0
            ) AS interval_sec,
            CONCAT_WS(' ', e.deployment, e.dag_id, e.task_id, e.map_index) AS series,
            DATE_PART(EPOCH_SECOND, COALESCE(e.logical_date, e.event_time)) AS moment
        FROM {events} AS e
        WHERE e.phase = 'END' AND e.status = 'SUCCESS' AND e.rows_written IS NOT NULL
    )"""


def _view(name: str, sql: str) -> str:
    return f"CREATE OR REPLACE VIEW {name} COPY GRANTS AS\n{sql}"


def _once_each(table: Table, computed: dict[str, str]) -> str:
    stored = (f"t.{name}" for name in table.all_columns)
    columns = ",\n    ".join([*stored, *(f"{sql} AS {name}" for name, sql in computed.items())])
    return (
        "-- One row per audit_id: Snowflake enforces no keys.\n"
        f"SELECT\n    {columns}\nFROM {table.name} AS t\n"
        "WHERE t.audit_id IS NOT NULL\n"
        "QUALIFY ROW_NUMBER() OVER (PARTITION BY t.audit_id ORDER BY t.loaded_at) = 1"
    )


def _latest(table: Table) -> str:
    columns = ",\n    ".join(f"t.{name}" for name in table.all_columns)
    return (
        f"-- The latest row of each incident.\nSELECT\n    {columns}\nFROM {table.name} AS t\n"
        "QUALIFY ROW_NUMBER() OVER (\n"
        "    PARTITION BY t.incident_id ORDER BY t.resolved_at ASC NULLS LAST, t.runs DESC\n"
        ") = 1"
    )
