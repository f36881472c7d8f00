"""The `[audit]` options: their defaults, meaning and validation.

A bad value pauses what it governs. It never falls back to a default that sends more, or elsewhere.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from .addresses import parse_addresses
from .routes import GLOB, WATCHED, Route, matches, parse_routes

_LARGEST = 99_999
_BRACKETED_LIST = re.compile(r"\[(\s*[\"'].*|[^\[\]]*)\]", re.DOTALL)


class Paused(Exception):
    """Work that waits until a setting is mended."""


class _Faults(ValueError):
    """Says what is wrong, where the value is too long or too secret to quote."""


def unquoted(text: str) -> str:
    """Some env files keep the quotes that a shell would take off."""
    match = re.fullmatch(r"([\"'])(.*)\1", text := text.strip(), re.DOTALL)
    is_wrapped = match and (match[1] not in match[2] or match[2].startswith("["))
    return match[2].strip() if match and is_wrapped else text


# A parser raises ValueError with what it allows.


def boolean(text: str) -> bool:
    if text.lower() in ("true", "t", "1", "yes", "on"):
        return True
    if text.lower() in ("false", "f", "0", "no", "off"):
        return False
    raise ValueError("True or False")


def _count(text: str, digits: int = 5) -> int:
    if not re.fullmatch(f"[0-9]{{1,{digits}}}", text):
        raise ValueError(f"a whole number from 0 to {'9' * digits}")
    return int(text)


def _name(text: str) -> str:
    if len(text) > 250 or not text.isprintable():
        raise ValueError("up to 250 printable characters")
    return text


def _items(text: str) -> str:
    listed = _BRACKETED_LIST.fullmatch(text)
    return listed[1] if listed else text


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"""[^\s,;"']+""", _items(text).lower()))


def globs(text: str) -> tuple[str, ...]:
    found = _words(text)
    if not all(map(GLOB.fullmatch, found)):
        raise ValueError("globs such as tmp_*, separated by commas")
    return found


def _table(text: str) -> str:
    if not re.fullmatch(r"([A-Za-z_][\w$]{0,200}\.){0,2}[A-Za-z_][\w$]{0,200}", text, re.ASCII):
        raise ValueError("[database.][schema.]table, in unquoted Snowflake identifiers")
    return text.lower()


def _addresses(text: str) -> tuple[str, ...]:
    without_names = re.sub(r'"[^"]*"\s*<', "<", _items(text))
    for part in filter(str.strip, re.split("[,;]", without_names)):
        if not parse_addresses(part):
            raise ValueError(f"mail addresses, which {part.strip()[:100]!r} is not")
    return parse_addresses(text)


def _routes(text: str) -> tuple[Route, ...]:
    routes, faults = parse_routes(text)
    if faults:
        raise _Faults("; ".join(faults[:10]))
    return routes


def _kinds(text: str) -> tuple[str, ...]:
    named = set(_words(text))
    if named in ({"all"}, {"none"}):
        return WATCHED if "all" in named else ()
    if not named <= set(WATCHED):
        raise ValueError(f"all, none, or some of {', '.join(WATCHED)}")
    return tuple(kind for kind in WATCHED if kind in named)


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(" or ".join(choices))
        return text.lower()

    return parse


def _option(
    default: Any,
    parse: Callable[[str], Any],
    meaning: str,
    if_bad: str,
    meanwhile: Callable[[str], Any] | None = None,
) -> Any:
    """`meanwhile` gives the value that stands for a bad one, where the default would do harm."""
    metadata = {"parse": parse, "meaning": meaning, "if_bad": if_bad, "meanwhile": meanwhile}
    return field(default=default, metadata=metadata)


_NO_RECORDING = "Recording waits until it is mended, and Airflow's own mail is on."
_NO_ROWS = "Rows wait in the journal until it is mended."
_NO_WATCH = "Nothing is watched until it is mended."


@dataclass(frozen=True)
class Settings:
    enabled: bool = _option(
        True, boolean, "False: no listener, no courier and no muting.", _NO_RECORDING
    )
    exclude_dags: tuple[str, ...] = _option(
        (),
        globs,
        "Globs of DAG ids that are not audited and keep Airflow's own mail.",
        _NO_RECORDING,
    )
    deployment: str = _option(
        "airflow", _name, "Tells apart installations that share one table.", _NO_RECORDING
    )
    snowflake_conn_id: str | None = _option(
        None,
        _name,
        "The Airflow connection to Snowflake. Without it there is only the journal.",
        _NO_ROWS,
        meanwhile=str,
    )
    snowflake_table: str = _option(
        "ops.pipeline_audit_log",
        _table,
        "Runs go to pipeline_run_log in the same schema.",
        _NO_ROWS,
    )
    snowflake_ingest: str = _option(
        "merge",
        _one_of("merge", "streaming"),
        "merge, or streaming: rows within seconds, with no warehouse. That needs a key pair.",
        _NO_ROWS,
    )
    snowflake_flush_interval: int = _option(
        900, _count, "Seconds between flushes by merge. This sets the bill.", _NO_ROWS
    )
    email_to: tuple[str, ...] = _option(
        (),
        _addresses,
        "Gets the mail of every DAG, besides each task's own email.",
        "The other addresses get their mail, and this one's waits until it is mended.",
        meanwhile=parse_addresses,
    )
    email_hold: int = _option(
        600,
        _count,
        "Seconds that a final failure may wait for its run to end.",
        "Until it is mended, mail waits for the run's end.",
        meanwhile=lambda _: _LARGEST,
    )
    email_storm_limit: int = _option(
        5,
        _count,
        "Notices of bad runs per recipient in 5 minutes before the rest are rolled up; 0 is off.",
        "Until it is mended, the limit is 1.",
        meanwhile=lambda _: 1,
    )
    repeat_interval: int = _option(
        14400,
        lambda text: _count(text, digits=7),
        "Seconds in which runs with known causes wait for one reminder; 0 tells of every run.",
        "Until it is mended, it is 14400.",
    )
    routes: tuple[Route, ...] = _option(
        (),
        _routes,
        "A JSON list of who hears of which incidents, by DAG, owner, tag and kind.",
        "Good routes work, and the notices of a bad one wait until it is mended.",
        meanwhile=lambda text: parse_routes(text)[0],
    )
    watch: tuple[str, ...] = _option(
        WATCHED, _kinds, "The kinds of incident that no failure announces, or none.", _NO_WATCH
    )
    watch_grace: int = _option(
        600, _count, "Seconds that a file may be broken, or a run late, unreported.", _NO_WATCH
    )
    trace_parent: str = _option(
        "upstream",
        _one_of("upstream", "run"),
        "upstream, or run for a flat trace.",
        "Spans wait in the journal until it is mended.",
    )
    embedded_courier: bool = _option(
        True,
        boolean,
        "False when `airflow-audit courier` runs by itself.",
        "The scheduler starts no courier until it is mended.",
        meanwhile=lambda _: False,
    )
    retention_days: int = _option(
        30,
        _count,
        "Days that the journal keeps what Snowflake and every other sink have accepted.",
        "Nothing is pruned until it is mended.",
    )
    problems: Mapping[str, str] = field(default_factory=dict)  # by option

    def audits(self, dag_id: str) -> bool:
        return not matches(dag_id, self.exclude_dags)

    @property
    def why_not_recording(self) -> str | None:
        """With one of these bad we cannot tell what may be recorded, or under which name."""
        return self._problem_with("enabled", "exclude_dags", "deployment")

    def require(self, *options: str) -> None:
        if problem := self._problem_with(*options):
            raise Paused(problem)

    def _problem_with(self, *options: str) -> str | None:
        return next((self.problems[name] for name in options if name in self.problems), None)


OPTIONS = [option for option in fields(Settings) if option.metadata]


def parse_settings(read: Callable[[str], str | None]) -> Settings:
    """Never raises for a bad value: it is named in `problems`, and the rest still applies."""
    values: dict[str, Any] = {}
    problems = {}
    for option in OPTIONS:
        name, about = option.name, option.metadata
        if not (text := unquoted(read(name) or "")):
            continue
        try:
            values[name] = about["parse"](text)
        except ValueError as error:
            what = (
                f": {error}" if isinstance(error, _Faults) else f" is {text[:100]!r}; use {error}"
            )
            problems[name] = f"[audit] {name}{what}. {about['if_bad']}"
            if about["meanwhile"]:
                values[name] = about["meanwhile"](text)
    return Settings(**values, problems=problems)
