from airflow.executors.local_executor import LocalExecutor


class LossyExecutor(LocalExecutor):
    """Loses whatever is sent to the queue "nowhere", as a broker with no worker would."""

    def queue_workload(self, workload, *args, **kwargs):
        if workload.ti.queue != "nowhere":
            super().queue_workload(workload, *args, **kwargs)

    def queue_command(self, task_instance, *args, **kwargs):  # Airflow 2
        if task_instance.queue != "nowhere":
            super().queue_command(task_instance, *args, **kwargs)

    def revoke_task(self, *, ti):
        pass
