"""The `[audit]` options: their defaults, meaning and validation."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase
from typing import Any

from .addresses import parse_addresses

# A parser raises ValueError with what it allows.


def _boolean(text: str) -> bool:
    if text.lower() in ("true", "t", "1", "yes", "on"):
        return True
    if text.lower() in ("false", "f", "0", "no", "off"):
        return False
    raise ValueError("True or False")


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text):
        raise ValueError("a whole number from 0 to 99999")
    return int(text)


def _name(text: str) -> str:
    if len(text) > 250 or not text.isprintable():
        raise ValueError("up to 250 printable characters")
    return text


def _globs(text: str) -> tuple[str, ...]:
    globs = tuple(re.findall(r"[^\s,;]+", text.lower()))
    if re.search(r"[\"'^$\\]", text):
        raise ValueError("globs such as tmp_*, separated by commas, without quotes")
    return globs


def _table(text: str) -> str:
    if not re.fullmatch(r"([A-Za-z_][\w$]{0,200}\.){0,2}[A-Za-z_][\w$]{0,200}", text, re.ASCII):
        raise ValueError("[database.][schema.]table, in unquoted Snowflake identifiers")
    return text.lower()


def _addresses(text: str) -> tuple[str, ...]:
    unquoted = re.sub(r'"[^"@]*"', "", text)
    if not all(parse_addresses(part) for part in re.split("[,;]", unquoted) if part.strip()):
        raise ValueError("mail addresses separated by commas or semicolons")
    return parse_addresses(text)


def _trace_parent(text: str) -> str:
    if text.lower() not in ("upstream", "run"):
        raise ValueError("upstream or run")
    return text.lower()


def _option(default: Any, parse: Callable[[str], Any], meaning: str) -> Any:
    return field(default=default, metadata={"parse": parse, "meaning": meaning})


@dataclass(frozen=True)
class Settings:
    enabled: bool = _option(True, _boolean, "False: no listener, no courier and no muting.")
    exclude_dags: tuple[str, ...] = _option(
        (), _globs, "Globs of DAG ids that are not audited and keep Airflow's own mail."
    )
    deployment: str = _option(
        "airflow", _name, "Tells apart installations that share one table; part of every id."
    )
    snowflake_conn_id: str | None = _option(
        None, _name, "The Airflow connection to Snowflake. Without it there is only the journal."
    )
    snowflake_table: str = _option(
        "ops.pipeline_audit_log", _table, "Runs go to pipeline_run_log in the same schema."
    )
    snowflake_flush_interval: int = _option(
        900, _count, "Seconds between flushes to Snowflake. This sets the bill."
    )
    email_to: tuple[str, ...] = _option(
        (), _addresses, "Gets the mail of every DAG, besides each task's own email."
    )
    email_hold: int = _option(
        600, _count, "Seconds that a final failure may wait for its run to end."
    )
    email_storm_limit: int = _option(
        5, _count, "Mails per recipient in 5 minutes before the rest are rolled up; 0 is off."
    )
    trace_parent: str = _option("upstream", _trace_parent, "upstream, or run for a flat trace.")
    embedded_courier: bool = _option(
        True, _boolean, "False when `airflow-audit courier` runs by itself."
    )
    retention_days: int = _option(
        30, _count, "Days that the journal keeps what Snowflake and every other sink have accepted."
    )
    problems: tuple[str, ...] = ()

    def audits(self, dag_id: str) -> bool:
        globs = self.exclude_dags
        return not (globs and any(fnmatchcase(dag_id.lower(), glob) for glob in globs))


OPTIONS = [option for option in fields(Settings) if option.metadata]


def parse_settings(read: Callable[[str], str | None]) -> Settings:
    """Never raises for a bad value: it is named in `problems`, and the rest still applies."""
    values: dict[str, Any] = {}
    problems = []
    for option in OPTIONS:
        if not (text := (read(option.name) or "").strip()):
            continue
        try:
            values[option.name] = option.metadata["parse"](text)
        except ValueError as allowed:
            outcome = "The default is used."
            if option.name == "snowflake_table":  # the default would be the wrong table
                values["snowflake_conn_id"] = None
                outcome = "Rows wait in the journal until it is mended."
            problems.append(f"[audit] {option.name} is {text[:100]!r}; use {allowed}. {outcome}")
    return Settings(**values, problems=tuple(problems))
