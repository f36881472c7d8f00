"""Times each channel's notice of one run, in which each failed task has a cause of its own."""

import itertools
import os
import string
import time

import pytest
from harness.history import append, run_of
from harness.office import Office
from harness.receivers import Webhooks

from airflow_audit_listener.incidents.upkeep import Removals
from airflow_audit_listener.journal import migrate

patch = pytest.MonkeyPatch()
patch.setattr(Removals, "resolve", lambda *_: False)  # Airflow does not have these DAGs
migrate.upgrade()
with Webhooks() as hooks:
    os.environ |= hooks.env
    office = Office(patch).start({"to": ["team@example.com", "slack", "pager", "teams", "hook"]})
    for number, size in enumerate((1, 10, 100, 1000), 1):  # the first warms up
        words = map("".join, itertools.product(string.ascii_lowercase, repeat=3))
        outcomes = {f"t{n}": f"no {next(words)} found" for n in range(size)}
        append(run_of(f"d{size}", number, office.now, outcomes))
        taken = {}
        for carrier in (office.incidents, *office.channels):
            began = time.perf_counter()
            assert carrier.round().last_error is None
            taken[carrier.name] = round(time.perf_counter() - began, 2)
        print(f"- {size:,} causes: {taken}", {name: len(got) for name, got in hooks.taken.items()})
        time.sleep(1)  # Slack takes one message a second
