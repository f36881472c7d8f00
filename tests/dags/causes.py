"""Failures whose exception hides the real cause."""

import asyncio
import subprocess
import sys
from urllib.request import urlopen

from kit import HOME, VERSION, BashOperator, fails, get_connection, new_dag, task

if VERSION >= (3, 0):
    from airflow.providers.standard.sensors.filesystem import FileSensor
else:
    from airflow.sensors.filesystem import FileSensor

with new_dag("children"):
    for name, command in {
        "key_error": f"{sys.executable} -c \"print('starting'); dict()['price']\"; exit $?",
        "no_command": "echo starting; no-such-tool --all",
        "gives_up": "seq 50000; echo 'quota used up'; echo; exit 3",
        "says_secret": 'echo "cannot log in with $(echo $P | grep --color=always canary)"; exit 2',
    }.items():
        env = {"P": "{{ conn.secret.password }}"} if name == "says_secret" else None
        BashOperator(task_id=name, bash_command=command, env=env, append_env=True)

    @task.external_python(python=sys.executable, expect_airflow=False)
    def external():
        raise LookupError("no rate for EUR")

    @task
    def captured():
        secret = get_connection("secret").password
        subprocess.run(["ls", f"/no/{secret}"], capture_output=True, check=True)

    external(), captured()

with new_dag("roots"):

    async def fan_out(error):
        async def fail():
            raise error

        async with asyncio.TaskGroup() as group:
            group.create_task(fail())

    @task
    def in_group(name):
        asyncio.run(fan_out({"a": PermissionError("bucket denied"), "b": KeyError("price")}[name]))

    @task
    def http(path):
        urlopen((HOME / "service").read_text() + path)

    in_group.expand(name=["a", "b"]), http.expand(path=["/v1/a/404", "/v1/a/500"])
    for name in ("orders", "rates"):
        FileSensor(task_id=name, filepath=f"/in/{name}.csv", timeout=0, poke_interval=0.1)
    fails("plain", "7 rows are bad")
