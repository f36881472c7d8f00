"""Checks against Airflow's own tables, in plain SQL that shares nothing with the product."""

from collections import Counter, defaultdict

import msgspec

from airflow_audit_listener.model.stored import Context, Details

from . import VERSION
from .site import as_data, utc

_FINISHED = ("success", "failed", "skipped", "upstream_failed", "removed")


def airflow_tries(site):
    if VERSION >= (3, 4):
        index = (
            "CASE WHEN EXISTS (SELECT 1 FROM dynamic_region r WHERE r.id = region_id "
            "AND r.node_id <> task_id) THEN -1 ELSE region_index END"
        )
        columns = f"dag_id, run_id, task_id, {index}, try_number, state, end_date"
        return site.sql(f"SELECT {columns} FROM task_instance")
    columns = "dag_id, run_id, task_id, map_index, try_number, state, end_date"
    tables = ("task_instance_history", "task_instance")
    rows = [row for table in tables for row in site.sql(f"SELECT {columns} FROM {table}")]
    return list({row[:5]: row for row in rows if row[5] in _FINISHED}.values())


def assert_snowflake_matches_airflow(site):
    # The emulator returns a NULL time as 1970.
    columns = "*, started_at IS NOT NULL AS ran"
    rows = site.warehouse.query(f"SELECT {columns} FROM ops.pipeline_audit_log")
    assert rows
    assert max(Counter(row["audit_id"] for row in rows).values()) == 1

    attempts = defaultdict(list)
    for row in rows:
        attempts[row["attempt_id"]].append(row)
    ours = Counter()
    for group in attempts.values():
        phases = Counter(row["phase"] for row in group)
        assert (phases["START"], phases["END"]) == (group[0]["ran"], 1), group
        last = max(
            group, key=lambda row: (row["phase"] != "START", row["phase"], row["event_time"])
        )
        names = ("dag_id", "run_id", "task_id", "map_index", "try_number")
        if last["dag_id"] not in site.deleted_dags:
            ours[(*(last[name] for name in names), last["status"].lower())] += 1

    tries = [row for row in airflow_tries(site) if row[0] not in site.deleted_dags]
    theirs = Counter(tuple(row[:6]) for row in tries if row[5] in _FINISHED)
    assert ours == theirs

    runs = site.warehouse.query("SELECT * FROM ops.pipeline_run_log ORDER BY event_time")
    ended = {(r["dag_id"], r["run_id"]): r for r in runs if r["phase"] != "START"}
    for dag_id, run_id, state, end in site.sql(
        "SELECT dag_id, run_id, state, end_date FROM dag_run"
    ):
        row = ended[dag_id, run_id]
        assert row["status"] == state.upper()
        # Airflow can fail a run a second time, which moves its end.
        assert row["ended_at"] <= utc(end) if state == "failed" else row["ended_at"] == utc(end)
    assert len(rows) + len(runs) == len(site.events())
    for event in site.events():
        assert_is_of_type(Context, as_data(event.context))
        assert_is_of_type(Details, as_data(event.details) or {})


def assert_is_of_type(kind, stored):
    assert msgspec.convert(stored, kind).keys() == stored.keys()


def assert_traces_are_connected(spans):
    traces = defaultdict(dict)
    for span in spans:
        traces[span.trace_id][span.span_id] = span
    assert traces
    for trace in traces.values():
        assert [span.name for span in trace.values() if not span.parent][1:] == []
        assert [s.name for s in trace.values() if s.parent and s.parent not in trace] == []
