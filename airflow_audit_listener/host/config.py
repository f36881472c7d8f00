"""Airflow's version and configuration."""

import functools
import multiprocessing
import os
import re
import sys
from difflib import get_close_matches

import airflow
from airflow.configuration import conf

from ..model.settings import OPTIONS, Settings, parse_settings
from .capabilities import Capabilities

AIRFLOW = Capabilities(airflow.__version__)
PACKAGE_FOLDER = os.path.dirname(airflow.__file__) + os.sep


class UnsupportedAirflow(Exception):
    pass


def option(section: str, name: str) -> str:
    return str(conf.get(section, name, fallback=None, suppress_warnings=True) or "").strip()


def flag(section: str, name: str, default: bool = False) -> bool:
    return bool(conf.getboolean(section, name, fallback=default))


@functools.cache
def settings() -> Settings:
    return parse_settings(functools.partial(option, "audit"))


def unknown_options() -> dict[str, str]:
    """Each name that looks meant for us but is not read, with the nearest one that is."""
    names = [option.name for option in OPTIONS]
    variables = {name: f"AIRFLOW__AUDIT__{name.upper()}" for name in names}
    in_file = conf.options("audit") if conf.has_section("audit") else ()
    found = {
        f"[audit] {typed}": get_close_matches(typed, names, 1, 0)[0]
        for typed in in_file
        if typed not in names
    }
    for typed in os.environ.keys() - variables.values():
        if ours := re.match(r"AIRFLOW_+AUDIT(?:_LISTENER)?_+(.+)", typed, re.IGNORECASE):
            found[typed] = variables[get_close_matches(ours[1].lower(), names, 1, 0)[0]]
    return found


@functools.cache
def native_tracing() -> bool:
    return flag("traces", "otel_on")


@functools.cache
def multi_team() -> bool:
    """Each team may then have an SMTP connection of its own, which the courier cannot use."""
    return AIRFLOW.has_teams and flag("core", "multi_team")


def is_scheduler(component: object) -> bool:
    """A job's type is not set yet when it starts, and LocalExecutor workers inherit `argv`."""
    return (
        type(component).__name__ == "Job"
        and sys.argv[1:2] == ["scheduler"]
        and multiprocessing.parent_process() is None
    )


def act_as_server() -> None:
    """Let this process resolve Connections and Variables from the metadata database."""
    os.environ["_AIRFLOW_PROCESS_CONTEXT"] = "server"
