"""The reports, and their SQL for each database."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

FACTOR = 1.5
PREVIOUS = 7

_HOUR, _WEEK = 3600, 7 * 86400
_VOLUME_RULE = {
    "shifts": [(0, _WEEK - _HOUR), (0, _WEEK + _HOUR), *((n, n * _WEEK) for n in range(1, 9))],
    "reach": 3 * _HOUR,  # how far from the same time of the week a peer may lie
    "recent": 56,  # the loads that show how erratic a task is
    "few": 10,  # rows, below which counts are mostly chance
}


class Report(NamedTuple):
    question: str
    order: str
    brief: str  # the columns that fit a terminal
    time: str | None = None  # the result's column for --since, if it reads further back than that
    # The options that pick among its results, or else among its input. It takes no others.
    picks: str = ""
    reads: str = "task run"


REPORTS = {
    "incidents": Report(
        "what is broken or was, since when, for how many runs, and the time to recover",
        "CASE WHEN resolved_at IS NULL THEN 0 ELSE 1 END, opened_at DESC",
        "dag_id kind example opened_at resolved_at runs time_to_recover_sec",
        picks="status",
        reads="",
    ),
    "attempts": Report(
        "START and END paired: status, duration and queue wait",
        "event_time DESC, task_id, map_index",
        "dag_id run_id task_id map_index try_number status by_hand event_time duration_sec",
        picks="status",
    ),
    "changes": Report(
        "who paused, triggered, cleared, marked, approved, deleted or changed what",
        "event_time DESC, action, target",
        "event_time action actor dag_id target status note",
        picks="status",
        reads="run",
    ),
    "bottlenecks": Report(
        "the slowest task of each run, its share of the run, and whether it waited or worked",
        "run_ended_at DESC",
        "dag_id run_id task_id map_index worked_sec waited_sec share mostly",
        picks="task",
        reads="run",
    ),
    "regressions": Report(
        "successes far slower than the average of that task's previous ones",
        "ratio DESC",
        "dag_id task_id map_index ended_at duration_sec usual_sec ratio",
        time="ended_at",
        picks="run",
        reads="task",
    ),
    "running": Report(
        "attempts with a START and no END, flagged when far past their usual duration",
        "overdue DESC, running_sec DESC",
        "dag_id task_id map_index try_number started_at running_sec usual_sec overdue",
        picks="run",
        reads="task",
    ),
    "flaky": Report(
        "tasks that pass only on a retry, and the time lost",
        "lost_sec DESC",
        "dag_id task_id passes passes_on_retry failed_tries lost_sec",
    ),
    "failures": Report(
        "failures grouped by cause across DAGs, first and last seen",
        "failures DESC, last_seen DESC",
        "example failures dags latest_dag_id first_seen last_seen",
    ),
    "windows": Report(
        "gaps, overlaps, windows processed twice, and lag behind the wall clock",
        "dag_id, data_interval_start DESC",
        "dag_id data_interval_start data_interval_end finding gap_sec overlap_sec lag_sec",
        time="last_processed_at",
        reads="",
    ),
    "volumes": Report(
        "rows written by logical date, beside the range expected for that weekday and time",
        "COALESCE(logical_date, ended_at) DESC, dag_id, task_id, map_index, ended_at DESC",
        "dag_id task_id map_index logical_date rows_written expected_low expected_high anomalous",
        picks="run",
        reads="task",
    ),
    "delays": Report(
        "queue wait and start delay by pool and queue",
        "avg_queued_sec DESC",
        "pool queue attempts avg_queued_sec max_queued_sec avg_delay_sec max_delay_sec",
    ),
}

# What only the pages ask.
CHARTS = {"durations": Report("each success, beside what was expected", "ended_at", "")}

_SECONDS = {
    "snowflake": "DATEDIFF('millisecond', {0}, {1}) / 1000",
    "postgresql": "EXTRACT(EPOCH FROM {1} - {0})",
    "mysql": "TIMESTAMPDIFF(MICROSECOND, {0}, {1}) / 1e6",
    "sqlite": "ROUND((julianday({1}) - julianday({0})) * 86400, 3)",
}
_DETAIL = {
    "snowflake": "{0}.details:{1}::VARCHAR",
    "postgresql": "{0}.details ->> '{1}'",
    "mysql": "{0}.details ->> '$.{1}'",
    "sqlite": "JSON_EXTRACT({0}.details, '$.{1}')",
}


def thresholds(factor: float = FACTOR, previous: int = PREVIOUS) -> dict[str, float]:
    return {"factor": factor, "previous": previous, "fewest": min(previous, 3)}


def errors(cause: str, example: str) -> dict[str, str]:
    """SQL for these two columns. Up to format 0002, a cause has `#` for a gap, and no example."""
    table = cause.partition(".")[0]
    return {
        "cause": f"REPLACE({cause}, '#', '…')",
        "example": f"COALESCE({example}, NULLIF({table}.error_message, ''), {table}.error_type)",
    }


def ended_by_itself(dialect: str, row: str) -> str:
    """SQL for: no mark or clear ended it, so its outcome and duration are its own."""
    return f"{row}.actor IS NULL AND {_DETAIL[dialect].format(row, 'marked')} IS NULL"


def sql_of(name: str, dialect: str, values: Mapping[str, object]) -> str:
    """`values` names the row sources, `now` and the thresholds."""
    least, greatest = ("MIN", "MAX") if dialect == "sqlite" else ("LEAST", "GREATEST")
    words: dict[str, object] = {
        "seconds": _SECONDS[dialect].format,
        "least": least,
        "greatest": greatest,
    }
    words["detail"] = _DETAIL[dialect].format
    words["ended_by_itself"] = functools.partial(ended_by_itself, dialect)
    template = _templates().get_template(f"{name}.sql.jinja")
    return str(template.render(values, dialect=dialect, **words, **_VOLUME_RULE))


@functools.cache
def _templates() -> Any:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader(__package__, "sql")
    return Environment(loader=loader, undefined=StrictUndefined, auto_reload=False)
