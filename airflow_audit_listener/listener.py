"""The hooks that Airflow calls. They copy plain values and return; none talks to a sink."""

from typing import Any

import pluggy

from .capture import hints, task
from .courier import supervisor
from .host import config
from .host.runtime import hooks
from .host.secrets import redact
from .model.notes import MAX_MESSAGE, Note
from .plumbing.guard import guarded

hookimpl = pluggy.HookimplMarker("airflow")


@hookimpl
@guarded
def on_starting(component: object) -> None:
    if config.is_scheduler(component):
        hints.prepare()
        supervisor.start()


@hookimpl
@guarded
def before_stopping(component: object) -> None:
    task.pause()
    supervisor.stop()


@hookimpl
@guarded
def on_task_instance_running(task_instance: Any) -> None:
    if config.settings().audits(task_instance.dag_id):
        task.begin(task_instance)


@hookimpl
@guarded
def on_task_instance_success(task_instance: Any) -> None:
    _task_ended(task_instance)


@hookimpl
@guarded
def on_task_instance_failed(task_instance: Any, error: BaseException | str | None) -> None:
    _task_ended(task_instance, error)


@hookimpl
@guarded
def on_task_instance_skipped(task_instance: Any) -> None:
    _task_ended(task_instance)


@hookimpl
@guarded
def on_dag_run_running(dag_run: Any, msg: str) -> None:
    _hint(dag_run, hooks.key_of_run(dag_run), msg)


@hookimpl
@guarded
def on_dag_run_success(dag_run: Any, msg: str) -> None:
    _hint(dag_run, hooks.key_of_run(dag_run), msg)


@hookimpl
@guarded
def on_dag_run_failed(dag_run: Any, msg: str) -> None:
    _hint(dag_run, hooks.key_of_run(dag_run), msg)


def _task_ended(ti: Any, error: BaseException | str | None = None) -> None:
    if not (task.is_current(ti) or hooks.is_own_process(ti, error)):
        _hint(ti, hooks.key_of_task(ti), error)
    elif config.settings().audits(ti.dag_id):
        task.end(ti, error)


def _hint(about: Any, key: str, text: object) -> None:
    """Have the courier look at this run now. At the run's end that dispatches its mail."""
    if config.settings().audits(about.dag_id):
        said = redact(text, MAX_MESSAGE) if text else None
        note = Note("hint", state=hooks.state_of(about), error_message=said)
        hints.put(about.dag_id, about.run_id, key, note)
