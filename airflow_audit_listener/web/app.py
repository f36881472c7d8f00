"""The routes. Each needs Airflow's login, and reads only what that user may see."""

from datetime import timedelta
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from sqlalchemy.engine import Connection

from ..host.database import engine
from ..host.runtime import links
from ..host.runtime.web import Viewer, get_user
from ..journal import migrate
from ..model.events import now
from ..plumbing.text import span_of_time
from ..reports.query import Scope, run_report
from ..sinks import health
from . import charts

_ROWS = 20
_OVERVIEW = ("incidents", "failures", "regressions", "running", "flaky")
_PERIODS = {"24h": timedelta(days=1), "7d": timedelta(days=7), "30d": timedelta(days=30)}
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'self'"

_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    duration=lambda seconds: "" if seconds is None else span_of_time(seconds),
    time=lambda time: f"{time:%Y-%m-%d %H:%M}" if time else "never",
)
_templates.globals.update(
    base=links.base_path(), run_path=links.run_path, log_path=links.log_path, periods=_PERIODS
)


def _viewer(user: Annotated[Any, Depends(get_user)]) -> Viewer:
    viewer = Viewer(user)
    migrate.require_current()
    return viewer


Who = Annotated[Viewer, Depends(_viewer)]
Period = Literal["24h", "7d", "30d"]

app = FastAPI(openapi_url=None)


def _page(name: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    headers = {"Content-Security-Policy": _POLICY, "Cache-Control": "no-store"}
    return HTMLResponse(_templates.get_template(f"{name}.html").render(values), status, headers)


def _rows(db: Connection, name: str, scope: Scope) -> list[dict[str, Any]]:
    return list(run_report(db, name, scope)[1])


def _require_dag(viewer: Viewer, dag_id: str) -> None:
    if not viewer.may_read_tasks(dag_id):
        raise HTTPException(403, "You may not read this DAG's task instances")


@app.exception_handler(migrate.JournalError)
def no_journal(_: Request, error: Exception) -> HTMLResponse:
    return _page("notice", 503, notice=str(error))


@app.get("/")
def overview(viewer: Who, since: Period = "24h") -> HTMLResponse:
    dags = viewer.readable_dags()
    hidden = [dag_id for dag_id in dags if not viewer.may_read_logs(dag_id)]
    scope = Scope(since=now() - _PERIODS[since], dags=dags, hide_errors_of=hidden, limit=_ROWS)
    with engine().connect() as db:
        found = {name: _rows(db, name, scope) for name in _OVERVIEW}
        state = health.read(db)
    operator = viewer.may_read_configuration()
    return _page("overview", since=since, health=state, is_operator=operator, rows=_ROWS, **found)


@app.get("/dags/{dag_id}")
def dag(viewer: Who, dag_id: str, since: Period = "7d") -> HTMLResponse:
    _require_dag(viewer, dag_id)
    scope = Scope(since=now() - _PERIODS[since], dags=[dag_id])
    with engine().connect() as db:
        regressed = {(row["task_id"], row["run_id"]) for row in _rows(db, "regressions", scope)}
        tasks = charts.durations(db, dag_id, scope.since, regressed)
    return _page("dag", since=since, dag_id=dag_id, tasks=tasks, slots=charts.POINTS_PER_TASK)


@app.get("/dags/{dag_id}/runs/{run_id:path}")
def run(
    viewer: Who, dag_id: str, run_id: str, page: Annotated[int, Query(ge=1)] = 1
) -> HTMLResponse:
    _require_dag(viewer, dag_id)
    with engine().connect() as db:
        line = charts.timeline(db, dag_id, run_id, page)
    if line is None:
        return _page("notice", notice="The journal holds no attempt of this run.")
    pages = -(-line.attempts // charts.BARS_PER_PAGE)
    return _page("run", line=line, page=page, pages=pages, show_errors=viewer.may_read_logs(dag_id))
