"""Which code ran, and whose it is."""

from ..model.events import Event
from ..model.snapshots import Code, RunView
from .matches import Match

_MAX_OWNERS = 100


def of_run(view: RunView) -> dict[str, str | None]:
    owners = set(view.dag(view.run.dag_version_id).owners.values())
    code = _code(view.code(view.run.dag_version_id), view.run.pinned)
    return code._asdict() | {"owner": ", ".join(sorted(owners)[:_MAX_OWNERS]) or None}


def of_attempt(view: RunView, match: Match, root: Event | None) -> dict[str, str | None]:
    """`root` is the pass that it ran in, if we saw that."""
    attempt, run = match.attempt, view.run
    version = view.code(attempt.dag_version_id)
    if run.clear_number and run.queued_at and attempt.outcome and match.ended_at < run.queued_at:
        # The clear may have moved the run, and the version too, on to another commit.
        then = root if root and root.event_time <= match.ended_at else Code()
        code = Code(
            version.dag_version or then.dag_version, version.bundle_name, then.bundle_version
        )
    else:
        code = _code(version, run.pinned)
    owner = view.dag(attempt.dag_version_id).owners.get(attempt.task_id)
    return code._asdict() | {"owner": owner}


def _code(version: Code, pinned: Code) -> Code:
    """Workers check out the run's commit. A version's own moves on while the DAG looks the same."""
    return Code(*(own or other for own, other in zip(pinned, version, strict=True)))
