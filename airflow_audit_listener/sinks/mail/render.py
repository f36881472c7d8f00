"""Turns digests into letters that fit their size limit."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from ...host.runtime import links
from ...host.runtime.mail import Letter
from ...journal.mails import Mail
from ...model import ids
from ...model.events import Event
from ...plumbing.text import fit, one_line, span_of_time
from .digest import MAX_CAUSES, Digest, Line, example

MAX_BYTES = 56_000  # both parts together; as base64 with headers that stays under 80 KB


class Detail(NamedTuple):
    causes: int
    tasks: int
    log_lines: int
    text_bytes: int


class Listing(NamedTuple):
    """The most that a roll-up names."""

    causes: int
    dags: int  # of a cause
    runs: int  # of a DAG
    linked: bool


_MOST_LINES = 2048
_DETAILS = [
    Detail(MAX_CAUSES, 10, 25, 3000),
    Detail(MAX_CAUSES, 5, 12, 1500),
    Detail(4, 3, 8, 1000),
    Detail(2, 2, 4, 500),
    Detail(1, 1, 0, 200),
]


def _window(event: Event) -> str:
    start, end = event.data_interval_start or event.logical_date, event.data_interval_end
    if event.partition_key or not start:
        return event.partition_key or re.sub(r":\d\d\.\d{6}\+00:00\w*$", "", event.run_id)
    return f"{_time(start)} to {_time(end)}" if end and end != start else _time(start)


def _time(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _link(path: str) -> str:
    return links.base_url() and links.base_url() + path


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=select_autoescape(),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    count_of=_count,
    duration=span_of_time,
    fit=fit,
    last_bytes=lambda text, size: text.encode()[-size:].decode(errors="ignore"),
    log_link=lambda event: _link(links.log_path(event)),
    one_line=one_line,
    run_link=lambda event: _link(links.run_path(event.dag_id, event.run_id)),
    time=_time,
    window=_window,
)


def _bodies(name: str, **values: Any) -> tuple[str, str]:
    html, text = (_templates.get_template(f"{name}.{kind}") for kind in ("html", "txt"))
    return html.render(values), text.render(values)


def _fits(bodies: tuple[str, str]) -> bool:
    return sum(len(body.encode()) + body.count("\n") for body in bodies) <= MAX_BYTES


def _message_id(*parts: str | datetime) -> str:
    return f"<{ids.digest(*parts)}@airflow-audit>"


def _letter(to: str, subject: str, bodies: tuple[str, str], **headers: str) -> Letter:
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    # Mail clients decode "=?…?=" in a subject, so users' text must not look like it.
    subject = one_line(subject, 240).replace("=?", "= ?")
    return Letter(to, subject, *bodies, {**named, "Auto-Submitted": "auto-generated"})


def run_letter(digest: Digest, follows: Mail | None) -> Letter:
    run, mail = digest.run, digest.mail
    for detail in _DETAILS:
        if _fits(bodies := _bodies("run", digest=digest, detail=detail, follow_up=bool(follows))):
            break
    leading = digest.leading
    what = f"{_count(digest.failed_tasks, 'task')} failed" if digest.failed_tasks else "run failed"
    error = one_line(example(leading), 100)
    subject = f"[Airflow] {one_line(run.dag_id, 70)} {one_line(_window(run), 50)}: {what} - {error}"
    # The id changes only if the content does, so a repeat is known for one and news is not.
    last = max((f for cause in digest.causes for f in cause.failures), key=lambda f: f.seq)
    headers = {
        "Message_ID": _message_id(mail.recipient, last.audit_id, last.event_time),
        "References": _message_id(run.deployment, run.dag_id),  # a DAG's mails form one thread
    }
    if follows and follows.message_id:
        subject = f"Re: {follows.subject}"
        headers["References"] += f" {follows.message_id}"
        headers["In_Reply_To"] = follows.message_id
    return _letter(mail.recipient, subject, bodies, **headers)


def roll_up_letter(to: str, lines: Sequence[Line], *, is_late: bool) -> Letter:
    """One letter for any number of runs. It names as many of them as fit, and counts the rest."""
    causes: dict[str, dict[str, list[Line]]] = defaultdict(lambda: defaultdict(list))
    for line in lines:
        causes[line.cause][line.dag_id].append(line)
    examples = {line.cause: line.example for line in lines}
    groups = [(examples[key], sum(map(len, dags.values())), dags) for key, dags in causes.items()]
    groups.sort(key=lambda group: -group[1])
    times = [line.event_time for line in lines]
    values = {"groups": groups, "runs": len(lines), "is_late": is_late, "since": min(times)}
    for listing in _listings(len(lines)):
        if _fits(bodies := _bodies("roll_up", listing=listing, **values)):
            break
    dags = _count(len({line.dag_id for line in lines}), "DAG")
    runs = _count(len(lines), "run" if is_late else "more run")
    why = " while mail was held up" * is_late
    subject = f"[Airflow] {runs} failed in {dags}{why} - {groups[0][0]}"
    message_id = _message_id(to, *(line.audit_id for line in lines), max(times))
    thread = _message_id(lines[0].deployment)
    return _letter(to, subject, bodies, Message_ID=message_id, References=thread)


def _listings(runs: int) -> Iterator[Listing]:
    most = min(runs, _MOST_LINES)
    yield from (Listing(most, most, most, linked) for linked in (True, False))
    yield from (Listing(most, most, 1, linked) for linked in (True, False))
    while most := most // 2:
        yield Listing(most, most, 1, False)


def probe_letter(to: str) -> Letter:
    text = "This test mail from `airflow-audit doctor` shows that failure mail reaches you."
    return _letter(to, "[Airflow] Test mail from airflow-audit", (f"<p>{text}</p>", text))
