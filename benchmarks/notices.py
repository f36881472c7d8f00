"""A site where everything fails every minute: how many notices it costs, and how much work."""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path

from harness.history import at, run_of
from harness.world import World

from airflow_audit_listener.incidents import plan
from airflow_audit_listener.model.settings import parse_settings

TEAMS = 10
ROUTES = [{"dag": f"team{n}_*", "to": f"team{n}@example.com"} for n in range(TEAMS)]
SETTINGS = {"routes": json.dumps(ROUTES), "email_to": "on-call@example.com"}


def simulate(dags, minutes):
    """Runs are spread over each minute, and each is owed to its team and to on-call."""
    world, decide, spent = World(parse_settings(SETTINGS.get)), plan.decide, []

    def timed(*args):
        began = time.process_time()
        decision = decide(*args)
        spent.append(time.process_time() - began)
        return decision

    plan.decide = timed
    failure, end = run_of("d", 0, at(), {"load": "the warehouse is down"})
    for minute in range(minutes):
        for second in range(0, 60, 10):
            for dag in range(second // 10, dags, 6):
                name = f"n{minute * dags + dag}"
                own = dict.fromkeys(("run_id", "run_key", "pass_id", "audit_id"), name)
                own |= {"dag_id": f"team{dag % TEAMS}_{dag}", "event_time": world.now}
                world.journal([replace(failure, **own), replace(end, **own)])
            world.wait(10)
    world.wait(5 * 3600)
    plan.decide = decide
    shares = []
    for recipient, inbox in world.inboxes.items():
        runs = dags * minutes // (1 if recipient.startswith("on-call") else TEAMS)
        assert sum(notice.runs for _, notice in inbox.notices) == runs
        shares.append((len(inbox.notices) / runs, len(inbox.notices), runs))
    share, notices, runs = max(shares)
    print(
        f"{dags:,} DAGs, {minutes:,} minutes: at worst {notices} notices for {runs:,} runs "
        f"({share:.4%}); on-call {len(world.inboxes['on-call@example.com'].notices)}; "
        f"deciding {sum(spent) / dags / minutes * 1e6:.0f} µs a run",
        flush=True,
    )


def simulated(_):
    for dags, minutes in ((100, 1440), (1000, 1440), (1000, 144), (10_000, 144)):
        simulate(dags, minutes)


def run_script(site, name, *args):
    here = Path(__file__).parent
    site.migrate()
    script = (sys.executable, str(here / "in_airflow" / name), *args)
    return site.run(*script, PYTHONPATH=str(here.parent / "tests")).stdout.splitlines()


def stored(new_site):
    """The same through the journal, to a real mail server."""
    for dags in (1000, 10_000):
        with new_site() as site:
            lines = run_script(site, "failing.py", str(dags), json.dumps(SETTINGS))
            print(lines[-1], f"{len(site.mailbox.mails)} mails", flush=True)


def channels(new_site):
    with new_site() as site:
        lines = run_script(site, "telling.py")
        print(*(one for one in lines if one.startswith("- ")), sep="\n")
        print(len(site.mailbox.mails), "mails")
