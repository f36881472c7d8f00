"""Turns notices into letters that fit their size limit."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from ...host.runtime import links
from ...host.runtime.mail import Letter
from ...model import ids
from ...model.incidents import likeness
from ...model.notices import RECOVERY, RUN, Item, Thread
from ...plumbing.batching import grouped
from ...plumbing.text import count_of, fit, one_line, span_of_time, time_of
from ..content import Content, sections_of, window_of
from ..digest import MAX_CAUSES

MAX_BYTES = 56_000  # both parts together; as base64 with headers that stays under 80 KB


class Detail(NamedTuple):
    causes: int
    tasks: int
    log_lines: int
    text_bytes: int
    runs: int  # of each cause's repeats


class Listing(NamedTuple):
    """The most that a list names."""

    causes: int
    dags: int  # of a cause
    runs: int  # of a DAG
    linked: bool
    incidents: bool = False  # linked as well


_MOST_LINES = 2048
_DETAILS = [
    Detail(MAX_CAUSES, 10, 25, 3000, 100),
    Detail(MAX_CAUSES, 5, 12, 1500, 30),
    Detail(4, 3, 8, 1000, 10),
    Detail(2, 2, 4, 500, 3),
    Detail(1, 1, 0, 200, 1),
]


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=select_autoescape(),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    count_of=count_of,
    duration=span_of_time,
    fit=fit,
    last_bytes=lambda text, size: text.encode()[-size:].decode(errors="ignore"),
    log_link=lambda event: links.url(links.log_path(event)),
    one_line=one_line,
    run_link=lambda event: links.url(links.run_path(event.dag_id, event.run_id)),
    time=time_of,
    window=window_of,
)


def _bodies(name: str, **values: Any) -> tuple[str, str]:
    html, text = (_templates.get_template(f"{name}.{kind}") for kind in ("html", "txt"))
    return html.render(values), text.render(values)


def _fits(bodies: tuple[str, str]) -> bool:
    return sum(len(body.encode()) + body.count("\n") for body in bodies) <= MAX_BYTES


def _message_id(digest: str) -> str:
    return f"<{digest}@airflow-audit>"


def _letter(to: str, subject: str, bodies: tuple[str, str], **headers: str) -> Letter:
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    # Mail clients decode "=?…?=" in a subject, so users' text must not look like it.
    subject = one_line(subject, 240).replace("=?", "= ?")
    return Letter(to, subject, *bodies, {**named, "Auto-Submitted": "auto-generated"})


def letter(content: Content, deployment: str, earlier: Item | Thread | None) -> Letter:
    """`earlier` has the letter that this one answers."""
    form, subject = content.notice.form, f"[Airflow] {content.title}"
    follow_up = form == RUN and bool(earlier and content.digest)
    bodies = _of_run(content, follow_up=follow_up) if content.digest else _as_list(content)
    dag_ids = {section.dag_id for section in content.sections}
    thread = ids.digest(deployment, *(dag_ids if len(dag_ids) == 1 else ()))  # one for each DAG
    headers = {"Message_ID": _message_id(content.id), "References": _message_id(thread)}
    if earlier and earlier.message_id:
        headers["References"] += f" {earlier.message_id}"
        headers["In_Reply_To"] = earlier.message_id
        if follow_up or (form == RECOVERY and len(dag_ids) == 1):
            subject = f"Re: {str(earlier.subject).removeprefix('Re: ')}"
    return _letter(content.notice.recipient, subject, bodies, **headers)


def _of_run(content: Content, *, follow_up: bool) -> tuple[str, str]:
    notice = content.notice
    values = {
        "content": content,
        "digest": content.digest,
        "follow_up": follow_up,
        "outcomes": {section.cause: section.outcome for section in content.sections},
        "pages": {section.cause: section.incident_url for section in content.sections},
        "repeats": sections_of((i for i in notice.items if i.form != RUN), notice),
    }
    for detail in _DETAILS:
        if _fits(bodies := _bodies("run", detail=detail, **values)):
            break
    return bodies


def _as_list(content: Content) -> tuple[str, str]:
    """For any number of runs. It names as many of them as fit, and counts the rest."""
    groups = list(
        grouped(content.sections, lambda s: likeness(s.kind, s.cause, s.example)).values()
    )
    for listing in _listings(max(len(content.sections), content.notice.runs)):
        if _fits(bodies := _bodies("list", content=content, groups=groups, listing=listing)):
            break
    return bodies


def _listings(lines: int) -> Iterator[Listing]:
    most = min(lines, _MOST_LINES)
    yield Listing(most, most, most, linked=True, incidents=True)
    for runs in dict.fromkeys((most, min(most, 10), 1)):
        yield from (Listing(most, most, runs, linked) for linked in (True, False))
    while most := most // 2:
        yield Listing(most, most, 1, False)


def probe_letter(to: str) -> Letter:
    text = "This test mail from `airflow-audit doctor` shows that failure mail reaches you."
    return _letter(to, "[Airflow] Test mail from airflow-audit", (f"<p>{text}</p>", text))
