"""The routes. Each needs Airflow's login, and reads only what that user may see."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, Header, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from sqlalchemy.engine import Connection
from starlette.exceptions import HTTPException as Refusal

from ..host.database import engine
from ..host.runtime.web import Viewer, get_user
from ..journal import migrate, records, schema, silences
from ..model.events import now
from ..model.incidents import Incident, Silence
from . import incident, issues, overview, timeline, trends
from .render import PERIODS, SILENCE_LENGTHS, page

app = FastAPI(openapi_url=None, dependencies=[Depends(get_user)])

_AT_ONCE = asyncio.Semaphore(3)  # tasks need this server's threads and connections too
_SIGNED_OUT = "You are signed out of Airflow, or your session has expired."
_NO_PAGE = "There is no page at this address."


def _viewer(user: Annotated[Any, Depends(get_user)]) -> Viewer:
    migrate.require_current()
    return Viewer(user)


async def _turn() -> AsyncIterator[None]:
    async with _AT_ONCE:
        yield


def _connection(request: Request, _: Annotated[None, Depends(_turn)]) -> Iterator[Connection]:
    if "\0" in request.url.path:  # PostgreSQL cannot be asked for it
        raise HTTPException(404, _NO_PAGE)
    with engine().connect() as db:
        yield db


Who = Annotated[Viewer, Depends(_viewer)]
Db = Annotated[Connection, Depends(_connection)]
PageNumber = Annotated[int, Query(alias="page", ge=1)]
Words = Annotated[str, Query(max_length=2000)]


class Denied(Exception):
    """Airflow's own 403 means a bad token, so ours is apart."""


def _period(typed: str) -> str:
    if (period := typed.strip().lower()) not in PERIODS:
        raise HTTPException(400, f"The period in this address must be one of {', '.join(PERIODS)}.")
    return period


def _require_dag(viewer: Viewer, dag_id: str) -> None:
    if not viewer.may_read_tasks(dag_id):
        raise Denied("You may not read this DAG's task instances.")


def _incident(viewer: Who, db: Db, incident_id: str) -> Incident:
    if not (found := records.read(db, Incident, schema.incident.c.id == incident_id)):
        raise HTTPException(
            404, "There is no such incident. Resolved ones go with the journal's old rows."
        )
    _require_dag(viewer, found[0].dag_id)
    return found[0]


def _editable(
    viewer: Who,
    one: Annotated[Incident, Depends(_incident)],
    x_audit_page: Annotated[str, Header()] = "",
    sec_fetch_site: Annotated[str, Header()] = "same-origin",
) -> Incident:
    # No form can set the first header, and no script can forge the second.
    if not x_audit_page or sec_fetch_site != "same-origin":
        raise Denied("A silence can only be changed from the incident's page in Airflow.")
    if not viewer.may_edit(one.dag_id):
        raise Denied("You may not edit this DAG, so you cannot change its silences.")
    return one


Editable = Annotated[Incident, Depends(_editable)]


@app.get("/loader.js")
def loader() -> Response:
    script = Path(__file__).with_name("loader.js")
    return FileResponse(script, media_type="text/javascript", headers={"Cache-Control": "no-cache"})


@app.get("/")
def overview_page(
    request: Request,
    viewer: Who,
    db: Db,
    since: str = "24h",
    dag: Words = "",
    owner: Words = "",
    tag: Words = "",
    number: PageNumber = 1,
) -> Response:
    typed, period = {"dag": dag, "owner": owner, "tag": tag}, _period(since)
    found = overview.read(db, viewer, typed, now() - PERIODS[period], number)
    return page(request, "overview", period=period, typed=typed, **found)


@app.get("/incidents/{incident_id}")
def incident_page(
    request: Request, viewer: Who, db: Db, one: Annotated[Incident, Depends(_incident)]
) -> Response:
    return page(request, "incident", **incident.read(db, viewer, one))


@app.post("/incidents/{incident_id}/silence", status_code=204)
def start_silence(
    viewer: Who,
    one: Editable,
    reason: Annotated[str, Body()] = "",
    length: Annotated[str, Body()] = "",
) -> None:
    if not (reason.strip() and length in SILENCE_LENGTHS):
        raise HTTPException(400, "Give a length and a reason, for whoever finds this silence.")
    silence = Silence(
        dag=one.dag_id,
        kind=one.kind,
        cause=one.cause,
        reason=reason.strip(),
        created_by=viewer.name,
        created_at=now(),
        expires_at=now() + SILENCE_LENGTHS[length],
    )
    silences.start(silence)


@app.post("/incidents/{incident_id}/silence/end", status_code=204)
def end_silence(one: Editable) -> None:
    silences.end(dag=one.dag_id, kind=one.kind, cause=one.cause)


@app.get("/dags/{dag_id}")
def dag_page(
    request: Request, viewer: Who, db: Db, dag_id: str, since: str = "7d", number: PageNumber = 1
) -> Response:
    _require_dag(viewer, dag_id)
    period = _period(since)
    start = now() - PERIODS[period]
    still_open = issues.find(db, [dag_id], () if viewer.may_read_logs(dag_id) else [dag_id])
    found = trends.read(db, dag_id, start, number)
    return page(request, "trends", period=period, dag_id=dag_id, issues=still_open, **found)


@app.get("/dags/{dag_id}/runs/{run_id:path}")
def run_page(
    request: Request,
    viewer: Who,
    db: Db,
    dag_id: str,
    run_id: str,
    failed: bool = False,
    number: PageNumber = 1,
) -> Response:
    _require_dag(viewer, dag_id)
    found = timeline.read(db, viewer, dag_id, run_id, number, only_failed=failed)
    return page(request, "timeline", dag_id=dag_id, run_id=run_id, only_failed=failed, **found)


@app.exception_handler(Refusal)
@app.exception_handler(RequestValidationError)
@app.exception_handler(Denied)
@app.exception_handler(migrate.JournalError)
@app.exception_handler(Exception)
def in_a_sentence(request: Request, error: Exception) -> Response:
    match error:
        case Refusal(status_code=401 | 403):
            status, said = 401, _SIGNED_OUT
        case HTTPException():
            status, said = error.status_code, error.detail
        case Refusal():  # the router's own
            status, said = error.status_code, _NO_PAGE
        case RequestValidationError():
            status, said = 400, f"This request has a bad value for {error.errors()[0]['loc'][-1]}."
        case Denied():
            status, said = 403, str(error)
        case migrate.JournalError():
            status, said = 503, str(error)
        case _:
            status, said = 500, "This page could not be made. The API server's log says why."
    return page(request, "notice", status, notice=said, is_signed_out=status == 401)
