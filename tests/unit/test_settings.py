import subprocess
import sys
from argparse import ArgumentTypeError
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from airflow_audit_listener.cli.main import point_in_time
from airflow_audit_listener.model.addresses import parse_addresses
from airflow_audit_listener.model.settings import OPTIONS, Settings, parse_settings
from airflow_audit_listener.provider import get_provider_info


def test_settings_as_people_type_them():
    typed = {
        "enabled": " YES ",
        "exclude_dags": "tmp_* ; Scratch,",
        "email_to": '"Ops, Data" <Ops@Example.com>;b@example.com, ',
        "snowflake_table": "Audit.OPS.Log ",
        "trace_parent": "Run",
        "email_hold": " 30",
        "deployment": "  ",
    }
    assert parse_settings(typed.get) == Settings(
        exclude_dags=("tmp_*", "scratch"),
        email_to=("ops@example.com", "b@example.com"),
        snowflake_table="audit.ops.log",
        trace_parent="run",
        email_hold=30,
    )


@pytest.mark.parametrize(
    "typed",
    ['"pii_*,Tmp"', "'pii_*'; 'tmp'", '["pii_*", "tmp"]', """'["pii_*","tmp"]'""", "[pii_*, tmp]"],
)
def test_quoted_values_and_json_lists(typed):
    addresses = typed.replace("pii_*", "a@example.com").lower().replace("tmp", "b@example.com")
    values = {
        "exclude_dags": typed,
        "email_to": addresses,
        "enabled": '"False"',
        "deployment": "'x'",
    }
    assert parse_settings(values.get) == Settings(
        enabled=False,
        exclude_dags=("pii_*", "tmp"),
        deployment="x",
        email_to=("a@example.com", "b@example.com"),
    )


def test_a_glob_may_begin_with_a_set():
    settings = parse_settings({"exclude_dags": "[ab]_*_v[0-9]"}.get)
    assert (settings.audits("A_x_v1"), settings.audits("c_x_v1")) == (False, True)


@pytest.mark.parametrize(
    ("name", "value", "allowed", "meanwhile"),
    [
        ("email_hold", "10m", "a whole number", 99999),
        ("email_storm_limit", "one", "a whole number", 1),
        ("embedded_courier", "flase", "True or False", False),
        ("email_to", "a@example.com, ops", "mail addresses, which 'ops'", ("a@example.com",)),
    ],
)
def test_a_bad_value_is_named_and_sends_no_more(name, value, allowed, meanwhile):
    settings = parse_settings({name: value}.get)
    assert settings.problems[name].startswith(f"[audit] {name} is {value!r}; use {allowed}")
    assert (getattr(settings, name), settings.why_not_recording) == (meanwhile, None)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("enabled", "maybe"),
        ("deployment", "a\tb"),
        ("exclude_dags", "^pii_.*$"),
        ("exclude_dags", "[pii_*, tmp"),
        ("exclude_dags", "pii_*|tmp"),
    ],
)
def test_when_we_cannot_tell_what_to_record_nothing_is(name, value):
    assert parse_settings({name: value}.get).why_not_recording.startswith(f"[audit] {name} is")


def test_a_misspelt_option_is_found_with_the_nearest_real_one(monkeypatch):
    from airflow_audit_listener.host import config

    monkeypatch.setenv("AIRFLOW__AUDIT__EMAIL_TO", "a@example.com")
    assert config.unknown_options() == {}
    monkeypatch.setenv("AIRFLOW__AUDIT__EXLCUDE_DAG", "pii_*")
    monkeypatch.setenv("AIRFLOW_AUDIT_ENABLED", "False")
    config.conf.read_dict({"audit": {"retention": "3"}})
    try:
        assert config.unknown_options() == {
            "AIRFLOW__AUDIT__EXLCUDE_DAG": "AIRFLOW__AUDIT__EXCLUDE_DAGS",
            "AIRFLOW_AUDIT_ENABLED": "AIRFLOW__AUDIT__ENABLED",
            "[audit] retention": "retention_days",
        }
    finally:
        config.conf.remove_option("audit", "retention")


def test_the_declared_defaults_are_the_real_ones_and_are_documented():
    declared = get_provider_info()["config"]["audit"]["options"]
    assert parse_settings(lambda name: declared[name]["default"]) == Settings()
    manual = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()
    assert [option.name for option in OPTIONS if f"| `{option.name}` |" not in manual] == []


@pytest.mark.parametrize(
    "typed",
    [
        "a@example.com,b@example.com",
        " A@Example.com ; b@example.com;",
        "a@example.com b@example.com",
        ["Ann <a@example.com>", '"Smith, B (b@old.example.com)" <B@example.com>', "a@example.com"],
        '"a@example.com", "b@example.com"',
        "['a@example.com', 'b@example.com']",
        ("a@example.com (Ann)", "b@example.com\r\n"),
    ],
)
def test_addresses_as_people_type_them(typed):
    assert parse_addresses(typed) == ("a@example.com", "b@example.com")


@pytest.mark.parametrize("typed", [None, "", "nobody", ["a@example.com", "{{ var.value.owner }}"]])
def test_what_names_no_fixed_recipients(typed):
    assert parse_addresses(typed) == ()


def test_times_on_the_command_line():
    week_ago = datetime.now(UTC) - timedelta(days=7)
    for typed in ("7d", " 7 Days", "168H", "1w"):
        assert abs(point_in_time(typed) - week_ago) < timedelta(minutes=1)
    assert point_in_time("2026-03-01") == datetime(2026, 3, 1, tzinfo=UTC)
    assert point_in_time("2026-03-01 02:00+02:00") == datetime(2026, 3, 1, tzinfo=UTC)
    for typed in ("01/02/2026", "7", "99999999999d"):
        with pytest.raises(ArgumentTypeError, match="such as 24h"):
            point_in_time(typed)


@pytest.mark.parametrize("module", ["policy", "provider", "cli.main"])
def test_early_modules_import_neither_airflow_nor_other_libraries(module):
    code = f"import sys; before = set(sys.modules); import airflow_audit_listener.{module}"
    code += "; print(*set(sys.modules) - before)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    outside = {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names
    assert {name for name in outside if not name.startswith("_")} <= {
        "airflow_audit_listener",
        "pluggy",
    }


def test_the_task_api_is_harmless_outside_a_task():
    import airflow_audit_listener as audit

    audit.record(rows=1)
    with audit.instrument_task_context({}) as span:
        assert not span.is_recording()
    assert audit.instrument_task(len)("abc") == 3
