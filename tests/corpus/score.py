"""How well causes group the corpus. Run it for the figures, and the causes that may be tuned."""

import json
from itertools import combinations
from pathlib import Path

from airflow_audit_listener.causes import children, names, raised
from airflow_audit_listener.plumbing.text import cleaned

FAILURES = json.loads(Path(__file__).with_name("failures.json").read_text())


def root_of(failure):
    wrapper = (
        f"Bash command failed. The command returned a non-zero exit code {failure['exit_code']}."
    )
    lines = cleaned(failure["output"]).splitlines()
    return raised.root_of(children.cause_in(lines, failure["command"], wrapper))


def cause_of(failure):
    root = root_of(failure)
    return names.cause_of(root.type_name, root.message, root.site)


def score(failures):
    """Precision and recall, over all pairs."""
    pairs = combinations([(one["group"], cause_of(one)) for one in failures], 2)
    same = [(one[0] == other[0], one[1] == other[1]) for one, other in pairs]
    right = same.count((True, True))
    return right / sum(grouped for _, grouped in same), right / sum(truly for truly, _ in same)


if __name__ == "__main__":
    tuning = [one for one in FAILURES if not one["held_out"]]
    print(*dict.fromkeys(f"{one['group']:42} {cause_of(one)}" for one in tuning), sep="\n")
    held_out = [one for one in FAILURES if one["held_out"]]
    for name, some in {"tuning": tuning, "held out": held_out, "all": FAILURES}.items():
        print(name, len(some), "failures: precision {:.3f}, recall {:.3f}".format(*score(some)))
