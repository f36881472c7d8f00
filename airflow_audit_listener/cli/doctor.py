from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from .. import listener, policy
from ..channels.mail.render import probe_letter
from ..host import config, plugins
from ..host.database import engine
from ..host.runtime import links, mail
from ..host.secrets import describe
from ..journal import lease, migrate
from ..model.addresses import parse_addresses
from ..model.routes import Route, matches
from ..model.settings import Paused
from ..plumbing.deadline import within
from ..plumbing.text import count_of
from ..sinks import registry
from ..sinks.base import Sink, Unwanted
from . import output

_REMEDIES = {
    "registration": "Install the wheel with pip beside Airflow, and set [audit] enabled to True.",
    "settings": "Mend the option, then restart the scheduler and the workers.",
    "journal": "Airflow's database user needs the right to create tables in Airflow's schema.",
    "routes": "They are checked against the DAGs in Airflow's database, which must be readable.",
    "courier": "Start the scheduler, or `airflow-audit courier`; its log says why it stops.",
}


def run(args: Namespace) -> int:
    sinks = registry.configured(config.settings())
    rows, remedies = [], _REMEDIES | {name: sink.remedy for name, sink in sinks.items()}
    for name, check in _checks(args.send_test_mail):
        try:
            result, detail = "ok", check()
        except (Warning, Unwanted) as warning:
            result, detail = "warning", str(warning)
        except Exception as error:
            remedy = remedies["settings" if isinstance(error, Paused) else name.split()[-1]]
            said = describe(error).removeprefix("Exception: ")
            result, detail = "FAILED", f"{said} To mend: {remedy}"
        rows.append({"check": name, "result": result, "detail": detail})
    output.write(args.out, args.format, ("check", "result", "detail"), rows, "")
    return int(any(row["result"] == "FAILED" for row in rows))


def _checks(test_address: str | None) -> Iterator[tuple[str, Callable[[], str]]]:
    yield "registration", _registration
    yield "settings", _settings
    yield "journal", _journal
    yield "courier", _courier
    if config.settings().routes or "routes" in config.settings().problems:
        yield "routes", _routes
    for name, kind in registry.configured(config.settings()).items():
        yield name, partial(_sink, kind)
    yield "links in mail", _links
    if mail.subject_template():
        yield "subject of mail", _subject
    if test_address:
        yield "test mail", partial(_test_mail, test_address)


def _registration() -> str:
    if listener not in plugins.listeners():
        raise Exception("Airflow has not loaded the listener.")
    if policy not in plugins.policies():
        raise Warning("The policy is not loaded, so Airflow's own mail goes out beside ours.")
    if not config.AIRFLOW.is_tested:
        raise Warning(f"Airflow {config.AIRFLOW.version} is untested, so its own mail stays on.")
    return f"listener and policy are loaded in Airflow {config.AIRFLOW.version}"


def _settings() -> str:
    misspelt = (
        f"{typed} is not an option; did you mean {meant}?"
        for typed, meant in config.unknown_options().items()
    )
    if problems := [*config.settings().problems.values(), *misspelt]:
        raise Exception(" ".join(problems))
    return "all options are valid"


def _journal() -> str:
    migrate.upgrade()
    with lease.writing(None):
        return f"writable, on {engine().dialect.name}"


def _courier() -> str:
    with engine().connect() as db:
        if not lease.is_held(state := lease.read(db)):
            raise Exception("No courier is running.")
    return f"{state.holder} leads"


def _routes() -> str:
    from ..host.tables import dags

    def is_used(route: Route) -> bool:
        named = (dag_id for dag_id in living if not route.dag or matches(dag_id, route.dag))
        return any(
            route.covers_dag(dag_id, dag.tags) and any(map(route.covers_task, dag.owners.values()))
            for dag_id, dag in ((dag_id, dags.read(dag_id, None)) for dag_id in named)
        )

    (settings := config.settings()).require("routes")
    with engine().connect() as db:
        living = sorted(filter(settings.audits, dags.living(db)))
    if unused := [str(route) for route in settings.routes if not is_used(route)]:
        raise Warning(f"No task matches {', '.join(unused)}.")
    return f"{count_of(len(settings.routes), 'route')}, each of which matches some task"


def _sink(kind: type[Sink]) -> str:
    with closing(kind(config.settings())) as sink:
        return sink.check()


def _links() -> str:
    if not links.base_url():
        raise Warning("Mail has no links until [api] base_url ([webserver] on Airflow 2) is set.")
    return links.base_url()


def _subject() -> str:
    raise Warning(
        "[email] subject_template does not apply to our mail. If paging rules match on it, "
        "have them match '[Airflow]' too."
    )


def _test_mail(typed: str) -> str:
    if not (addresses := parse_addresses(typed)):
        raise Exception(f"{typed!r} is not a mail address.")
    for address in addresses:
        within(90, partial(mail.transport().send, probe_letter(address)))
    return f"sent to {', '.join(addresses)}"
