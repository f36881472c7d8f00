"""The same broken script under each operator that runs a child, and a broken dbt model."""

import os
import sys

from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.providers.docker.operators.docker import DockerOperator
from airflow.providers.ssh.operators.ssh import SSHOperator
from cosmos import ProfileConfig
from cosmos.constants import InvocationMode
from cosmos.operators.local import DbtRunLocalOperator
from kit import HOME, BashOperator, new_dag, task

JOB = [sys.executable, f"{HOME}/job.py"]
PROJECT, DBT = f"{HOME}/shop", os.environ["DBT"]

with new_dag("scripts"):
    BashOperator(task_id="bash", bash_command=" ".join(JOB) + " ")
    SSHOperator(task_id="ssh", ssh_conn_id="ssh", command=" ".join(JOB) + " ")
    DockerOperator(
        task_id="docker",
        image="job",
        command=JOB,
        docker_url=os.environ["DOCKER_HOST"],
        api_version="1.41",
        mount_tmp_dir=False,
    )
    KubernetesPodOperator(
        task_id="pod",
        image="job",
        cmds=JOB,
        namespace="default",
        in_cluster=False,
        config_file=f"{HOME}/kubeconfig",
    )

    @task.virtualenv(
        system_site_packages=True, expect_airflow=False, pip_install_options=["--no-index"]
    )
    def virtualenv(path):
        import runpy

        runpy.run_path(path)

    virtualenv(JOB[1])

with new_dag("dbt", max_active_tasks=1):
    BashOperator(task_id="bash", bash_command=f"{DBT} run -s orders", cwd=PROJECT)
    profile = ProfileConfig("shop", "dev", profiles_yml_filepath=f"{PROJECT}/profiles.yml")
    for mode in InvocationMode:
        DbtRunLocalOperator(
            task_id=f"cosmos_{mode.value}",
            project_dir=PROJECT,
            profile_config=profile,
            select="orders",
            dbt_executable_path=DBT,
            invocation_mode=mode,
            install_deps=False,
            emit_datasets=False,
        )
