"""The tables in Snowflake. The columns of attempts and runs follow from `Event`."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from ...model.events import field_types
from ...model.stored import Details

_SQL_TYPES = {
    str: "VARCHAR",
    int: "INTEGER",
    float: "FLOAT",
    bool: "BOOLEAN",
    datetime: "TIMESTAMP_TZ",
    Details: "VARIANT",
}
_CASTS = {"TIMESTAMP_TZ": "::VARCHAR::TIMESTAMP_TZ", "VARIANT": ""}
_INCIDENT_COLUMNS = {
    **dict.fromkeys(
        ["audit_id", "incident_id", "deployment", "dag_id", "kind", "cause", "example"], "VARCHAR"
    ),
    **dict.fromkeys(("event_time", "opened_at", "resolved_at"), "TIMESTAMP_TZ"),
    "runs": "INTEGER",
}
_BOUND_ROWS = "LATERAL FLATTEN(INPUT => PARSE_JSON(?)) AS f"


def _columns(table: str) -> dict[str, str]:
    return {name: _SQL_TYPES[kind] for name, kind in field_types(table).items()}


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, str]  # those that come from the event
    later_columns: tuple[str, ...]  # not in the first release, so a table may be without

    @property
    def all_columns(self) -> dict[str, str]:
        return {**self.columns, "loaded_at": "TIMESTAMP_TZ"}

    def create(self) -> str:
        columns = ",\n".join(f"    {name} {kind}" for name, kind in self.all_columns.items())
        return f"CREATE TABLE IF NOT EXISTS {self.name} (\n{columns}\n)"

    def add_column(self, name: str) -> str:
        return f"ALTER TABLE {self.name} ADD COLUMN IF NOT EXISTS {name} {self.all_columns[name]}"

    def look_up(self) -> str:
        return (
            f"SELECT audit_id, status, event_time::TIMESTAMP_TZ FROM {self.name} "
            "WHERE event_time >= CAST(? AS TIMESTAMP_TZ) "
            f"AND audit_id IN (SELECT f.value::VARCHAR FROM {_BOUND_ROWS})"
        )

    def merge(self, types: Mapping[str, str]) -> str:
        """Binds a JSON array of rows, and a time before which none of them can lie.

        `types` are the table's own: Snowflake does not convert between its kinds of timestamp.
        """
        values = {
            name: f"f.value:{name}{_CASTS.get(kind, f'::{kind}')}"
            for name, kind in self.columns.items()
            if name in types
        }
        values["loaded_at"] = "CURRENT_TIMESTAMP()"
        typed = (f"CAST({value} AS {types[name]}) AS {name}" for name, value in values.items())
        return (
            f"MERGE INTO {self.name} AS t USING (\n"
            f"SELECT {', '.join(typed)}\n"
            f"FROM {_BOUND_ROWS}) AS s\n"
            "ON t.audit_id = s.audit_id AND t.event_time >= CAST(? AS TIMESTAMP_TZ)\n"
            f"WHEN NOT MATCHED THEN INSERT ({', '.join(values)})\n"
            f"VALUES ({', '.join(f's.{name}' for name in values)})"
        )


@dataclass(frozen=True)
class Warehouse:
    table_name: str

    @property
    def schema(self) -> str:
        return self.table_name.rpartition(".")[0]

    def beside(self, name: str) -> str:
        return f"{self.schema}.{name}".lstrip(".")

    def statements(self) -> list[str]:
        return [self.attempts.create(), self.runs.create(), self.incidents.create()]

    @property
    def attempts(self) -> Table:
        return Table(self.table_name, _columns("attempts"), ("rows_written",))

    @property
    def runs(self) -> Table:
        return Table(self.beside("pipeline_run_log"), _columns("runs"), ("details", "next_due_at"))

    @property
    def incidents(self) -> Table:
        """A row for each state of an incident that a flush has seen."""
        return Table(self.beside("pipeline_incident_log"), _INCIDENT_COLUMNS, ())
