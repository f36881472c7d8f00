"""Airflow's version and configuration."""

import functools
import multiprocessing
import os
import re
import sys

import airflow
from airflow.configuration import conf

from ..settings import Settings, parse_settings

VERSION_TEXT: str = airflow.__version__
VERSION = tuple(int(part) for part in re.findall(r"\d+", VERSION_TEXT)[:2])
PACKAGE_FOLDER = os.path.dirname(airflow.__file__) + os.sep
IS_TESTED = VERSION <= (3, 4)
HAS_PLUGIN_PAGES = VERSION >= (3, 1)


class UnsupportedAirflow(Exception):
    pass


def option(section: str, name: str) -> str:
    return str(conf.get(section, name, fallback=None, suppress_warnings=True) or "").strip()


def flag(section: str, name: str, default: bool = False) -> bool:
    return bool(conf.getboolean(section, name, fallback=default))


@functools.cache
def settings() -> Settings:
    return parse_settings(functools.partial(option, "audit"))


@functools.cache
def native_tracing() -> bool:
    return flag("traces", "otel_on")


@functools.cache
def multi_team() -> bool:
    """Each team may then have an SMTP connection of its own, which the courier cannot use."""
    return VERSION >= (3, 2) and flag("core", "multi_team")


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
