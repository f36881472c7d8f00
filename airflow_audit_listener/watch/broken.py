"""A DAG that was steady has had an import error for longer than the grace."""

from pathlib import PurePath

from ..causes.names import example_of
from ..causes.raised import root_of
from ..causes.tracebacks import last_chain
from ..host import secrets
from ..host.tables import schedules, stored_secrets
from ..model import ids
from ..model.incidents import RECOVERED, WAS_PAUSED
from ..model.routes import BROKEN
from ..plumbing.text import one_line, time_of
from .docket import Docket, Finding
from .scene import Scene

_CAUSE = "import error"
_BYTES_READ = 100_000


class Broken:
    def __init__(self) -> None:
        self._described: dict[str, str] = {}  # by the text of the error

    def look(self, scene: Scene, docket: Docket) -> None:
        broken = {key: one.broken_since for key, one in scene.watched.items() if one.broken_since}
        for incident in docket.open_of(BROKEN):
            if incident.dag_id not in broken and (dag := scene.listed.get(incident.dag_id)):
                docket.resolve(incident, WAS_PAUSED if dag.is_broken else RECOVERED)
        late = {dag_id for dag_id, since in broken.items() if since + scene.grace < scene.now}
        errors = schedules.import_errors(scene.db) if late else {}
        errors = {dag_id: error for dag_id, error in errors.items() if dag_id in late}
        texts = {text for _, text in errors.values()}
        known = stored_secrets.read(scene.db) if texts - self._described.keys() else []
        self._described = {t: self._described.get(t) or _describe(t, known) for t in texts}
        for dag_id, (file, text) in errors.items():
            evidence = (
                f"{self._described[text]}. {one_line(file, 300)} has not imported since "
                f"{time_of(broken[dag_id])} UTC"
            )
            occasion = ids.digest(file, broken[dag_id])
            docket.persist(Finding(dag_id, BROKEN, _CAUSE, evidence, occasion=occasion))


def _describe(text: str, known: list[str]) -> str:
    """The error and its place, but no source line: a secret may be written there."""
    text = secrets.redact(secrets.without(text[-_BYTES_READ:], known), _BYTES_READ)
    if not (chain := last_chain(text.splitlines())[1]):
        return one_line(secrets.without_named(text.strip().partition("\n")[0]), 500)
    root = root_of(chain)
    place = f" ({PurePath(at.filename).name}, line {at.lineno})" if (at := root.frame) else ""
    return example_of(root.type_name, secrets.without_named(root.message)) + place
