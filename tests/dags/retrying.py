from kit import RETRY, new_dag, task

with new_dag("retrying"):

    @task(**RETRY)
    def flaky(ti=None):
        if ti.try_number == 1:
            raise ValueError("the first try fails")

    flaky()
