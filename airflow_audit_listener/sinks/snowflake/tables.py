"""The tables in Snowflake. The columns of attempts, runs and changes follow from `Event`."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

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
_SEAL_COLUMNS = {
    **dict.fromkeys(("audit_id", "deployment"), "VARCHAR"),
    "event_time": "TIMESTAMP_TZ",
    "seal_number": "INTEGER",
    "previous": "VARCHAR",
    "tallies": "VARIANT",
}
_PROVENANCE = ("dag_version", "bundle_name", "bundle_version", "owner")
_BOUND_ROWS = "LATERAL FLATTEN(INPUT => PARSE_JSON(?)) AS f"
IN_MICROSECONDS = "DATE_PART(EPOCH_MICROSECOND, {}::TIMESTAMP_TZ)"
IS_AMONG = f"IN (SELECT f.value::VARCHAR FROM {_BOUND_ROWS})"  # the values of a bound JSON array


def _columns(table: str) -> dict[str, str]:
    return {name: _SQL_TYPES[kind] for name, kind in field_types(table).items()}


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, str]  # those that come from the event
    # What was not in the first release may be missing, if our role cannot add it.
    later_columns: tuple[str, ...] = ()
    is_later: bool = False

    @property
    def all_columns(self) -> dict[str, str]:
        return {**self.columns, "loaded_at": "TIMESTAMP_TZ"}

    def create(self) -> str:
        columns = ",\n".join(f"    {name} {kind}" for name, kind in self.all_columns.items())
        return f"CREATE TABLE IF NOT EXISTS {self.name} (\n{columns}\n)"

    def add_column(self, name: str) -> str:
        return f"ALTER TABLE {self.name} ADD COLUMN IF NOT EXISTS {name} {self.all_columns[name]}"

    def select(self, types: Mapping[str, str], where: str) -> str:
        """`loaded_at` and then our columns that it has, in their types; times in microseconds."""
        casts = {"TIMESTAMP_TZ": IN_MICROSECONDS, "VARIANT": "{}"}
        wanted = {"loaded_at": "TIMESTAMP_TZ"} | self.columns
        values = (
            casts.get(kind, f"{{}}::{kind}").format(n) for n, kind in wanted.items() if n in types
        )
        return f"SELECT {', '.join(values)} FROM {self.name} WHERE {where}"

    def merge(self, types: Mapping[str, str]) -> str:
        """Binds a JSON array of rows, and a time before which none of them can lie.

        An absent key is SQL NULL, where a JSON null would be a VARIANT that holds null.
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
        return [table.create() for table in self.tables.values()]

    @cached_property
    def tables(self) -> dict[str, Table]:
        later = {
            "changes": ("pipeline_change_log", _columns("changes")),
            "incidents": ("pipeline_incident_log", _INCIDENT_COLUMNS),
            "seals": ("pipeline_seal_log", _SEAL_COLUMNS),
        }
        of_runs = ("details", "next_due_at", *_PROVENANCE)
        return {
            "attempts": Table(
                self.table_name, _columns("attempts"), ("rows_written", *_PROVENANCE)
            ),
            "runs": Table(self.beside("pipeline_run_log"), _columns("runs"), of_runs),
        } | {
            key: Table(self.beside(name), columns, is_later=True)
            for key, (name, columns) in later.items()
        }
