"""Makes the users of the pages' tests, in one process. The password is the argument."""

import sys

from airflow.providers.fab.auth_manager.cli_commands.utils import get_application_builder
from airflow.providers.fab.www.security import permissions as names

READ, EDIT = names.ACTION_CAN_READ, names.ACTION_CAN_EDIT

with get_application_builder() as builder:
    manager = builder.sm
    manager.sync_roles()
    viewer = {
        (one.action.name, one.resource.name) for one in manager.find_role("Viewer").permissions
    }
    viewer.add((READ, names.RESOURCE_PLUGIN))  # or Airflow's UI shows no plugin
    rights = {
        "vera": viewer - {(READ, names.RESOURCE_TASK_LOG), (READ, names.RESOURCE_CONFIG)},
        "dana": viewer - {(READ, names.RESOURCE_DAG)} | {(READ, "DAG:busy"), (EDIT, "DAG:busy")},
    }
    manager.bulk_sync_roles([{"role": user, "perms": list(own)} for user, own in rights.items()])
    for user in ("alice", "bob", *rights):
        role = manager.find_role(user if user in rights else "Admin")
        manager.add_user(user, user, "Test", f"{user}@example.com", role, sys.argv[1])
