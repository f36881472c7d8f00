"""A real, throwaway Airflow on loopback, for the demo, the tests and the benchmarks.

It does not import Airflow, and passes on none of the caller's settings.
"""

import base64
import os
import secrets
import site
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Self, TypeVar

import psutil

from ..host.capabilities import Capabilities

T = TypeVar("T")

AIRFLOW = Capabilities(version("apache-airflow"))
_INHERITED = ("LANG", "LC_ALL", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "TMPDIR", "USER")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition: Callable[[], T | None], what: str, seconds: float = 100) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:g} s for {what}")
        time.sleep(0.2)
    return result


def kill_tree(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        root.suspend()  # so that it starts no more children
        family = [root, *root.children(recursive=True)]
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def loopback() -> str:
    return "127.0.0.1"


class Sandbox:
    def __init__(self, home: Path, dags: Path) -> None:
        self.home = home
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        key = base64.urlsafe_b64encode(os.urandom(32)).decode()
        options = {
            "core__dags_folder": dags,
            "core__load_examples": False,
            "core__dags_are_paused_at_creation": False,
            "core__parallelism": 4,
            "core__hostname_callable": f"{__name__}.loopback",
            "core__fernet_key": key if AIRFLOW.works_with_current_fernet else "",
            "logging__worker_log_server_port": free_port(),
            "scheduler__scheduler_idle_sleep_time": 0.5,
            "smtp__smtp_host": "127.0.0.1",
            "smtp__smtp_port": free_port(),
        }
        if AIRFLOW.has_api_server:
            options |= {
                "api__base_url": self.url,
                "api__workers": 1,
                "api_auth__jwt_secret": secrets.token_hex(32),
                "core__execution_api_server_url": f"{self.url}/execution/",
                "core__simple_auth_manager_all_admins": True,
                "workers__min_heartbeat_interval": 1,
            }
        else:
            options |= {
                "webserver__base_url": self.url,
                "scheduler__standalone_dag_processor": False,
            }
        self.env = {
            **{name: os.environ[name] for name in _INHERITED if name in os.environ},
            **{f"AIRFLOW__{name.upper()}": str(value) for name, value in options.items()},
            "AIRFLOW_HOME": str(home),
            "HOME": str(home),
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]),
            "PYTHONUSERBASE": site.getuserbase(),
            "PYTHONUNBUFFERED": "1",
            "NO_PROXY": "*",
            "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true",
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self.processes):
            self.kill(name)

    def _command(self, program: str, *args: str) -> list[str]:
        return [sys.executable, "-m", program, *args] if program == "airflow" else [program, *args]

    def run(
        self, *command: str, check: bool = True, **env: str
    ) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            self._command(*command),
            env=self.env | env,
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        if check and done.returncode:
            said = done.stdout[-3000:] + done.stderr[-3000:]
            raise RuntimeError(f"`{' '.join(command)}` failed:\n{said}")
        return done

    def start(self, name: str, *command: str, **env: str) -> None:
        with (self.home / f"{name}.out").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                self._command(*command),
                env=self.env | env,
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def kill(self, name: str) -> None:
        process = self.processes.pop(name)
        if process.poll() is None:
            kill_tree(process.pid)
        process.wait()

    def prepare(self) -> None:
        self.run("airflow", "db", "migrate")
        self.run("airflow", "dags", "reserialize")

    def start_scheduler(self, name: str = "scheduler", **env: str) -> None:
        self.start(name, "airflow", "scheduler", "--skip-serve-logs", **env)

    def start_api(self) -> None:
        server = "api-server --host" if AIRFLOW.has_api_server else "webserver -w 1 --hostname"
        self.start("api", "airflow", *server.split(), "127.0.0.1", "--port", str(self.port))

    def wait_for_api(self) -> None:
        def is_up() -> bool:
            if self.processes["api"].poll() is not None:
                raise RuntimeError((self.home / "api.out").read_text()[-3000:])
            return is_listening(self.port)

        wait_until(is_up, "Airflow's API server")

    def start_core(self) -> None:
        self.start_api()
        self.start_scheduler()
        self.wait_for_api()
