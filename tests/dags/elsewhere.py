import getpass

from kit import BashOperator, new_dag, task

with new_dag("impersonated"):

    @task(run_as_user="nobody")
    def as_nobody():
        raise PermissionError(f"running as {getpass.getuser()}")

    as_nobody()
    BashOperator(task_id="in_bash", bash_command="no-such-tool", run_as_user="nobody")
