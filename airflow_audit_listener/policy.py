"""Cluster policies: mute Airflow's mail per task, and keep `end_from_trigger` DAGs loading.

Airflow loads this module unguarded, in the middle of `import airflow`. So it imports only pluggy
and the standard library, and everything else on the first call, behind the guard.
"""

import functools
from types import ModuleType
from typing import Any

import pluggy

from .model.settings import Settings
from .plumbing.guard import guarded

hookimpl = pluggy.HookimplMarker("airflow.policy")


@functools.cache
def _host() -> tuple[Settings, ModuleType]:
    from .host import config
    from .host.runtime import operators

    return config.settings(), operators


@hookimpl(trylast=True)
@guarded
def dag_policy(dag: Any) -> None:
    settings, operators = _host()
    if settings.enabled:
        operators.hide_end_from_trigger(dag)


@hookimpl(trylast=True)  # after the site's own policies, which may set `email`
@guarded
def task_policy(task: Any) -> None:
    settings, operators = _host()
    if settings.enabled:
        operators.restore_end_from_trigger(task)
        if settings.audits(task.dag_id) and not settings.why_not_recording:
            operators.mute(task)
