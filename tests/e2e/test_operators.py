"""Real operators and a real dbt. Only the Docker engine and the Kubernetes API are stand-ins."""

import json
import shutil
import sysconfig

import pytest
from corpus.cases import DBT_PROJECT

pytestmark = pytest.mark.operators


@pytest.fixture(scope="module")
def site(new_site):
    from harness import runners

    ssh = {"conn_type": "ssh", "host": "127.0.0.1", "port": runners.serve_ssh(), "login": "me"}
    new_host = {"no_host_key_check": True}  # its key is made afresh
    env = {
        "AIRFLOW_CONN_SSH": json.dumps(ssh | {"password": "loopback-only", "extra": new_host}),
        "AIRFLOW_CONN_KUBERNETES_DEFAULT": "kubernetes://",
        "DOCKER_HOST": f"tcp://127.0.0.1:{runners.Docker.serve()}",
        "DBT": shutil.which("dbt", path=sysconfig.get_path("scripts")),
        "DO_NOT_TRACK": "1",  # dbt and Cosmos
        "AIRFLOW__COSMOS__ENABLE_TELEMETRY": "False",
        "AIRFLOW__STANDARD__VENV_INSTALL_METHOD": "pip",
    }
    with new_site("operators", **env) as site:
        cluster = {"server": f"http://127.0.0.1:{runners.Kubernetes.serve()}"}
        config = {"clusters": [{"name": "c", "cluster": cluster}], "current-context": "c"}
        config["contexts"] = [{"name": "c", "context": {"cluster": "c"}}]
        (site.home / "kubeconfig").write_text(json.dumps(config))
        (site.home / "job.py").write_text("def total():\n    {}['price']\nprint('go')\ntotal()")
        (site.home / "shop/models").mkdir(parents=True)
        for name, text in DBT_PROJECT.items():
            (site.home / "shop" / name).write_text(text)
        site.up().trigger("scripts", "dbt")
        site.wait_for_runs("scripts", "dbt")
        site.wait_for_delivery()
        yield site


def causes(site, dag_id):
    return {e.task_id: e.cause for e in site.events(dag_id) if e.task_id and e.phase == "END"}


def test_one_broken_script_is_one_cause_wherever_it_runs(site):
    operators = ("bash", "ssh", "docker", "pod", "virtualenv")
    assert causes(site, "scripts") == dict.fromkeys(operators, "KeyError: 'price' (job.py:total)")
    assert "5 tasks failed - KeyError: 'price'" in site.mailbox.about("scripts")[0].subject


def test_a_broken_model_is_named_with_the_databases_message(site):
    said = "DbtError: model orders: Catalog Error: Table with name raw_orders does not exist!"
    ways = ("bash", "cosmos_subprocess", "cosmos_dbt_runner")
    assert causes(site, "dbt") == dict.fromkeys(ways, said)
