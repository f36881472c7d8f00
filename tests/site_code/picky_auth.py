from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class PickyAuthManager(SimpleAuthManager):
    """Vera may not read logs or configuration. Dana may not see the DAG "bad" at all."""

    def is_authorized_dag(self, *, method, user, access_entity=None, details=None):
        if user.username == "vera" and access_entity == DagAccessEntity.TASK_LOGS:
            return False
        if user.username == "dana" and details and details.id == "bad":
            return False
        return super().is_authorized_dag(
            method=method, user=user, access_entity=access_entity, details=details
        )

    def is_authorized_configuration(self, *, method, user, details=None):
        return user.username in ("alice", "bob")

    def get_authorized_dag_ids(self, *, user, **options):
        hidden = {"bad"} if user.username == "dana" else set()
        return super().get_authorized_dag_ids(user=user, **options) - hidden
