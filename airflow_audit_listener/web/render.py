"""Turns what a page has read into HTML, in the user's time zone."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context

from ..host.runtime import links
from ..model.events import label_of, now
from ..model.routes import KIND_NAMES
from ..plumbing.text import count_of, one_line, span_of_time
from . import axes

PERIODS = {"24h": timedelta(days=1), "7d": timedelta(days=7), "30d": timedelta(days=30)}
SILENCE_LENGTHS = {
    "1 hour": timedelta(hours=1),
    "4 hours": timedelta(hours=4),
    "1 day": timedelta(days=1),
    "1 week": timedelta(weeks=1),
}
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cache-Control": "no-store",
}
_UTC_TIMES = re.compile(
    r"\b(\d{4}-\d\d-\d\d(?: \d\d:\d\d)?)(?: to (\d{4}-\d\d-\d\d(?: \d\d:\d\d)?))? UTC\b"
)


@pass_context
def _time(context: Any, time: datetime, form: str = "%Y-%m-%d %H:%M") -> str:
    return time.astimezone(context["zone"]).strftime(form)


@pass_context
def _in_own_zone(context: Any, evidence: str) -> str:
    """Evidence is stored as the notices word it, in UTC."""

    def local(found: re.Match[str]) -> str:
        try:
            times = [
                datetime.fromisoformat(one).replace(tzinfo=UTC) for one in found.groups() if one
            ]
            return " to ".join(_time(context, one) for one in times) + _time(
                context, times[-1], " %Z"
            )
        except (ValueError, OverflowError):  # it only looked like a time
            return found[0]

    return _UTC_TIMES.sub(local, evidence)


def _roughly(length: timedelta) -> str:
    seconds = max(int(length.total_seconds()), 0)
    units = (("day", 86400), ("hour", 3600), ("minute", 60))
    found = (count_of(seconds // size, unit) for unit, size in units if seconds >= size * 2)
    return next(found, count_of(seconds, "second"))


def _in_airflow(path: str) -> str:
    return links.base_path() + path


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(
    ago=lambda time: f"{_roughly(now() - time)} ago",
    count_of=count_of,
    duration=lambda seconds: "" if seconds is None else span_of_time(seconds),
    in_own_zone=_in_own_zone,
    number=lambda number: "" if number is None else f"{number:,}",
    one_line=one_line,
    roughly=_roughly,
    time=_time,
)
_templates.globals.update(
    axes=axes,
    kind_names=KIND_NAMES,
    label_of=label_of,
    periods=PERIODS,
    silence_lengths=SILENCE_LENGTHS,
    in_airflow=_in_airflow,
    to_overview=lambda: _in_airflow(f"/plugin/{links.INCIDENTS}"),
    to_incident=lambda incident_id: _in_airflow(links.incident_path(incident_id)),
    to_dag=lambda dag_id: _in_airflow(f"{links.dag_path(dag_id)}/plugin/{links.TRENDS}"),
    to_run=lambda *ids: _in_airflow(f"{links.run_path(*ids)}/plugin/{links.TIMELINE}"),
    to_log=lambda event: _in_airflow(links.log_path(event)),
)


def page(request: Request, name: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    asked = dict(request.query_params)
    zone = _zone(asked.pop("tz", "UTC"))

    def this_page(**changed: object) -> str:
        wanted = asked | {"page": None} | changed
        return "?" + urlencode({key: value for key, value in wanted.items() if value})

    html = _templates.get_template(f"{name}.html").render(values, zone=zone, this_page=this_page)
    return HTMLResponse(html, status, _HEADERS)


def _zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):  # the page's foot names the zone that it uses
        return UTC
