"""Airflow's login and permissions, for our pages."""

from typing import Any

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import (
    ConnectionDetails,
    DagAccessEntity,
    DagDetails,
    PoolDetails,
    VariableDetails,
)
from airflow.api_fastapi.core_api.security import get_user
from airflow.models import DagModel

from ..config import multi_team

__all__ = ["Viewer", "get_user"]


class Viewer:
    def __init__(self, user: Any) -> None:
        self._user = user
        self._manager = get_auth_manager()

    @property
    def name(self) -> str:
        return str(self._user.get_name())

    def readable_dags(self) -> set[str]:
        listed = self._manager.get_authorized_dag_ids(user=self._user)
        return {dag_id for dag_id in listed if self.may_read_tasks(dag_id)}

    def may_read_tasks(self, dag_id: str) -> bool:
        return self._may(dag_id, DagAccessEntity.TASK_INSTANCE)

    def may_read_logs(self, dag_id: str) -> bool:
        return self._may(dag_id, DagAccessEntity.TASK_LOGS)

    def may_edit(self, dag_id: str) -> bool:
        return self._may(dag_id, None, "PUT")

    def may_read_thing(self, kind: str, name: str) -> bool:
        """A variable, connection or pool. We do not keep which team it belonged to."""
        details = {
            "variable": VariableDetails(key=name),
            "connection": ConnectionDetails(conn_id=name),
            "pool": PoolDetails(name=name),
        }
        is_authorized = getattr(self._manager, f"is_authorized_{kind}")
        may_see_any_team = not multi_team() or self.may_read_configuration()
        return may_see_any_team and is_authorized(
            method="GET", details=details[kind], user=self._user
        )

    def may_read_configuration(self) -> bool:
        return bool(self._manager.is_authorized_configuration(method="GET", user=self._user))

    def _may(self, dag_id: str, entity: Any, method: str = "GET") -> bool:
        team = {"team_name": DagModel.get_team_name(dag_id)} if multi_team() else {}
        details = DagDetails(id=dag_id, **team)
        asked = {"method": method, "access_entity": entity, "details": details, "user": self._user}
        return bool(self._manager.is_authorized_dag(**asked))
