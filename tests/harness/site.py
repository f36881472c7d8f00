"""A real Airflow with the plugin installed, and everything that it delivers to."""

import json
import re
import shutil
from collections import defaultdict
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

import psutil
import requests
from cryptography.fernet import Fernet

from airflow_audit_listener.demo.sandbox import Sandbox, wait_until
from airflow_audit_listener.plumbing.guard import FAULT

from . import VERSION
from .databases import execute
from .receivers import Collector, Mailbox

TESTS = Path(__file__).parents[1]
USERS = {"alice": "admin", "bob": "admin", "vera": "viewer", "dana": "viewer"}
PASSWORD = "loopback-only"


def utc(value):
    time = datetime.fromisoformat(value) if isinstance(value, str) else value
    return time and (time if time.tzinfo else time.replace(tzinfo=UTC))


def is_courier(process):
    with suppress(psutil.Error):
        return "airflow_audit_listener.courier.main" in process.cmdline()
    return False


class Site(Sandbox):
    def __init__(self, home, database, emulator, dag_files, env, template=None):
        super().__init__(home, home / "dags")
        (home / "dags").mkdir()
        for name in dag_files:
            shutil.copy(TESTS / "dags" / f"{name}.py", home / "dags")
        shutil.copytree(TESTS / "site_code", home / "config")
        (home / "passwords.json").write_text(json.dumps(dict.fromkeys(USERS, PASSWORD)))
        self.database, self.database_url = database, database.new_database(home, template)
        self._migrated = bool(template)
        self.warehouse = emulator.new_database()
        self.collector, self.mailbox = Collector(), Mailbox()
        self.expected_errors = []
        self.deleted_dags = set()  # Airflow's tables no longer show all their runs
        self._tokens = {}
        self.env |= self.warehouse.env | self.collector.env | self.mailbox.env
        self.env |= self.warehouse.ingest_env(env.pop("ingest", "merge"))
        self.env |= {
            "PYTHONPATH": str(home / "config"),
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": self.database_url,
            "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
            "AIRFLOW__AUDIT__EMAIL_STORM_LIMIT": "0",
            "AIRFLOW__AUDIT__REPEAT_INTERVAL": "0",
            "OTEL_BSP_SCHEDULE_DELAY": "200",
            "AIRFLOW__CORE__PARALLELISM": "6",
            "AIRFLOW__CORE__KILLED_TASK_CLEANUP_TIME": "3",
            "AIRFLOW__CORE__DAG_DISCOVERY_SAFE_MODE": "False",
            "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "120",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "False",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": ",".join(map(":".join, USERS.items())),
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(home / "passwords.json"),
            "AIRFLOW__API__AUTH_BACKENDS": "airflow.api.auth.backend.basic_auth",
            "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "60",
            "AIRFLOW__WORKERS__SOCKET_CLEANUP_TIMEOUT": "3",
            **env,
        }
        if VERSION < (3, 0) and database.kind == "sqlite":
            self.env["AIRFLOW__CORE__EXECUTOR"] = "SequentialExecutor"
        if VERSION == (3, 0):  # its default template fails to render, so it would send no mail
            (home / "alert.html").write_text("{{ ti.dag_id }}: {{ exception_html }}")
            self.env["AIRFLOW__EMAIL__HTML_CONTENT_TEMPLATE"] = str(home / "alert.html")

    def __enter__(self):
        self._stack = ExitStack()
        self._stack.enter_context(self.collector)
        self._stack.enter_context(self.mailbox)
        return self

    def __exit__(self, failure, *_):
        super().__exit__()
        self._stack.close()
        if not failure:
            for sign in (FAULT, "Could not reconcile", "housekeeping failed", "UNEXPECTED COMMIT"):
                assert sign in self.expected_errors or not self.files_with(sign), sign

    # Running Airflow

    def up(self, *, triggerer=False):
        self.migrate()
        self.start_api()
        self.prepare()
        if triggerer:
            self.start("triggerer", "airflow", "triggerer", "--skip-serve-logs")
        self.start_scheduler()
        self.wait_for_api()
        if not self.env.keys() & {"AIRFLOW__AUDIT__ENABLED", "AIRFLOW__AUDIT__EMBEDDED_COURIER"}:
            self.wait_for_heartbeat()  # until then, muting fails open
        return self

    def wait_for_heartbeat(self):
        query = "SELECT 1 FROM variable AS v WHERE v.key = 'audit_mail_heartbeat'"
        wait_until(lambda: self.sql(query), "the courier's heartbeat")

    def heartbeat(self):
        """Its time, and the DAGs for which it does not vouch."""
        ((value,),) = self.sql("SELECT val FROM variable AS v WHERE v.key = 'audit_mail_heartbeat'")
        if key := self.env["AIRFLOW__CORE__FERNET_KEY"]:
            value = Fernet(key).decrypt(value).decode()
        time, *dag_ids = value.split()
        return utc(time), dag_ids

    def prepare(self):
        self.migrate()
        self.run("airflow", "dags", "reserialize")

    def migrate(self):
        if self._migrated:
            return
        self._migrated = True
        self.run("airflow", "db", "migrate")
        if VERSION < (3, 0):
            names = ("-f", "Test", "-l", "User", "-p", PASSWORD, "-r", "Admin")
            for user in ("alice", "bob"):
                self.run(
                    "airflow", "users", "create", "-u", user, "-e", f"{user}@example.com", *names
                )

    def audit(self, *args, check=True, **env):
        return self.run("airflow-audit", *args, check=check, **env)

    def audit_json(self, *args, **env):
        return json.loads(self.audit(*args, "--format", "json", check=False, **env).stdout)

    def courier(self, scheduler="scheduler"):
        parent = psutil.Process(self.processes[scheduler].pid)
        return wait_until(lambda: next(filter(is_courier, parent.children()), None), "a courier")

    def stop_scheduler(self, name="scheduler"):
        scheduler = psutil.Process(self.processes[name].pid)
        workers = [one for one in scheduler.children() if not is_courier(one)]
        scheduler.terminate()
        wait_until(lambda: "Exiting gracefully" in (self.home / f"{name}.out").read_text(), "it")
        for worker in workers:  # LocalExecutor can tell too few of them to stop, and wait for ever
            with suppress(psutil.NoSuchProcess):
                worker.kill()
        self.processes.pop(name).wait(60)

    def start_courier(self, **env):
        self.start("courier", "airflow-audit", "courier", **env)
        wait_until(
            lambda: self.sql("SELECT 1 FROM audit_lease WHERE holder IS NOT NULL"), "a leader"
        )

    def stop_courier(self):
        self.kill("courier")
        self.sql("UPDATE audit_lease SET holder = NULL")  # skips the 20 s until it lapses

    def token(self, user):
        if user not in self._tokens:
            login = {"username": user, "password": PASSWORD}
            answer = requests.post(f"{self.url}/auth/token", json=login, timeout=60)
            self._tokens[user] = answer.json()["access_token"]
        return self._tokens[user]

    def api(self, method, path, body=None, user="alice", headers=(), ok=True):
        if VERSION >= (3, 0):
            url, login = (
                "api/v2",
                {"headers": {"Authorization": f"Bearer {self.token(user)}", **dict(headers)}},
            )
        else:
            url, login = "api/v1", {"auth": (user, PASSWORD)}
        answer = requests.request(method, f"{self.url}/{url}{path}", json=body, timeout=90, **login)
        assert answer.ok == ok, answer.text
        return answer.json() if answer.content else None

    def trigger(self, *dag_ids, run_id="r1", user="alice", ok=True, **more):
        body = {"dag_run_id": run_id, **more} | (
            {"logical_date": None} if VERSION >= (3, 0) else {}
        )
        for dag_id in dag_ids:
            self.api("POST", f"/dags/{dag_id}/dagRuns", body, user, ok=ok)

    def trigger_in_ui(self, dag_id, run_id):
        """The request that the trigger form makes."""
        if VERSION >= (3, 0):
            body, page = {"dag_run_id": run_id, "logical_date": None}, {"Referer": self.url}
            self.api("POST", f"/dags/{dag_id}/dagRuns", body, headers=page)
            return
        self.submit_form(f"/dags/{dag_id}/trigger", run_id=run_id, conf="{}")

    def submit_form(self, path, **form):
        """In Airflow 2's UI."""
        with requests.Session() as browser:
            login = {"username": "alice", "password": PASSWORD}
            for where, fields in (("/login/", login), (path, form)):
                page = browser.get(f"{self.url}/login/", timeout=60).text
                token = re.search(r'csrf_token"[^>]*(?:value|content)="([^"]+)', page)[1]
                answer = browser.post(self.url + where, {"csrf_token": token, **fields}, timeout=60)
                answer.raise_for_status()

    def mark(self, dag_id, state, task_id=None, user="alice", run_id="r1"):
        run = f"/dags/{dag_id}/dagRuns/{quote(run_id)}"
        if task_id:
            body = {"new_state": state} | ({"dry_run": False} if VERSION < (3, 0) else {})
            self.api("PATCH", f"{run}/taskInstances/{task_id}", body, user)
        else:
            self.api("PATCH", run, {"state": state}, user)

    def clear(self, dag_id, task_id, user="alice", dry_run=False, **more):
        body = {"dry_run": dry_run, "dag_run_id": "r1", "task_ids": [task_id], "only_failed": False}
        self.api(
            "POST",
            f"/dags/{dag_id}/clearTaskInstances",
            body | {"reset_dag_runs": True} | more,
            user,
        )

    def open_gate(self, name):
        (self.home / f"gate-{name}").touch()

    def reached(self, name):
        """Wait until a task is at this gate, and return its process."""
        note = self.home / f"at-{name}"
        return psutil.Process(int(wait_until(lambda: note.exists() and note.read_text(), name)))

    # Looking at the outcome

    def sql(self, statement, **values):
        return execute(self.database_url, statement, **values)

    def changes(self, dag_id=None):
        return self.events(dag_id, "=")

    def events(self, dag_id=None, is_change="<>"):
        try:
            rows = self.sql(
                f"SELECT * FROM audit_event WHERE phase {is_change} 'CHANGE' ORDER BY seq"
            )
        except Exception as error:
            if "audit_event" in str(error):  # not created yet
                return []
            raise
        return [row for row in rows if dag_id in (None, row.dag_id)]

    def story(self, dag_id):
        """Each task's rows, such as "1 RUNNING, 1 FAILED+retry, 2 RUNNING, 2 SUCCESS"."""
        told = defaultdict(list)
        of_tasks = [event for event in self.events(dag_id) if event.task_id]
        for e in sorted(of_tasks, key=lambda event: event.try_number):
            words = f"{e.try_number} {'now ' * (e.phase == 'OVERRIDE')}{e.status}"
            name = e.task_id + (f"[{e.map_index}]" if e.map_index >= 0 else "")
            told[name].append(words + "+retry" * bool(e.will_retry))
        return {name: ", ".join(words) for name, words in told.items()}

    def end_of(self, dag_id, task_id=None, try_number=None):
        return [
            event
            for event in self.events(dag_id)
            if event.task_id == task_id
            and event.phase != "START"
            and try_number in (None, event.try_number)
        ][-1]

    def overrides(self, dag_id, task_id=None):
        own = (event for event in self.events(dag_id) if event.task_id == task_id)
        return [event for event in own if event.phase == "OVERRIDE"]

    def wait_for_story(self, dag_id, task_id, ending):
        wait_until(
            lambda: self.story(dag_id).get(task_id, "").endswith(ending), f"{task_id}: {ending}"
        )

    def wait_for_runs(self, *dag_ids, ends=1):
        """Until the journal has closed that many passes of each DAG, and every attempt in them."""

        def ended():
            events = self.events()
            for dag_id in dag_ids:
                own = [event for event in events if event.dag_id == dag_id]
                closed = {event.attempt_id for event in own if event.phase == "END"}
                passes = sum(event.phase == "END" and not event.task_id for event in own)
                if passes < ends or any(event.attempt_id not in closed for event in own):
                    return False
            return True

        wait_until(ended, f"the runs of {dag_ids} in the journal", 150)

    def wait_for_delivery(self):
        def delivered():
            head = self.sql("SELECT MAX(seq) FROM audit_event")[0][0]
            behind = self.sql("SELECT 1 FROM audit_sink WHERE acked_seq < :head", head=head)
            due = self.sql("SELECT due_at FROM audit_mail WHERE state = 'pending'")
            return not behind and not any(at and utc(at) <= datetime.now(UTC) for (at,) in due)

        wait_until(delivered, "every sink to catch up")

    def spans(self, dag_id):
        spans = {span.span_id: span for span in self.collector.spans}
        return [span for span in spans.values() if span.attributes.get("airflow.dag_id") == dag_id]

    def files_with(self, text):
        files = [*self.home.glob("*.out"), *self.home.glob("logs/**/*.log")]
        return [file for file in files if file.is_file() and text.encode() in file.read_bytes()]


def as_data(value):
    """A JSON column, which some drivers return as text."""
    return json.loads(value) if isinstance(value, str) else value
