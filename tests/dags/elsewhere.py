import getpass

from kit import new_dag, task

with new_dag("impersonated"):

    @task(run_as_user="nobody")
    def as_nobody():
        raise PermissionError(f"running as {getpass.getuser()}")

    as_nobody()
