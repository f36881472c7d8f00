"""A notice for chat, pagers and webhooks: cause, tasks and links, and never a log."""

import re
from dataclasses import dataclass

from sqlalchemy.engine import Connection

from .. import journal
from ..host.runtime import links
from ..incidents.plan import threads_after
from ..journal import records
from ..journal.schema import event, thread
from ..model.notices import Notice, Thread
from ..model.routes import FAILED
from ..plumbing.batching import batches
from ..plumbing.text import count_of, fit
from . import content
from .content import Content, Section
from .outbox import threads_of

_ACTIVE = re.compile(r"@|:(?=//)|(?<=\bwww)(?=\.)|\](?=\()|<(?=[!@#])", re.IGNORECASE)


@dataclass
class Message:
    content: Content
    deployment: str
    log_urls: dict[int | None, str]  # by a section's `seq`
    alerts: dict[str, str]  # by topic
    open_before: set[str]  # of those alerts
    open_after: set[str]

    def links(self, section: Section) -> dict[str, str]:
        page = "Open the run" if section.run_ids else "Open the DAG"
        found = {
            "Open the incident": section.incident_url,
            page: section.url,
            "Log": self.log_urls.get(section.seq),
        }
        return {text: url for text, url in found.items() if url}

    def footer(self, shown: int) -> str:
        unshown = len(self.content.sections) - shown
        more = f"And {count_of(unshown, 'more incident')}: see `airflow-audit report incidents`. "
        return inert(f"{more * (unshown > 0)}{self.deployment} · {self.content.id}")


def inert(text: str) -> str:
    """An invisible space keeps clients from making a mention or a link of it."""
    return _ACTIVE.sub(lambda found: found[0] + "\N{ZERO WIDTH SPACE}", text)


def text_of(section: Section) -> str:
    tasks, runs = section.name_tasks(10), section.name_runs(10)
    noun = "failed run" if section.kind == FAILED else "run"
    lines = [
        f"{section.dag_id}: {section.example}",
        section.outcome,
        tasks and f"Tasks: {fit(tasks, 600)}",
        runs and f"{count_of(section.runs or 1, noun)}: {fit(runs, 600)}",
    ]
    return inert("\n".join(filter(None, lines)))


def read(db: Connection, notice: Notice, deployment: str) -> Message:
    said = content.read(db, notice)
    log_urls: dict[int | None, str] = {
        failure.seq: links.url(links.log_path(failure))
        for seqs in batches((section.seq for section in said.sections), 500)
        for failure in journal.read(db, event.c.seq.in_(seqs), event.c.task_id.is_not(None))
    }
    after = threads_after(notice, threads_of(db, notice))
    alerts = {one.topic: one.alert for one in after}
    theirs = (thread.c.recipient == notice.recipient, thread.c.is_open)
    before = records.among(db, Thread, "alert", alerts.values(), *theirs)
    after += [one for one in before if one.topic not in alerts]
    is_open = ({one.alert for one in threads if one.is_open} for threads in (before, after))
    return Message(said, deployment, log_urls, alerts, *is_open)
