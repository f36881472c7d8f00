"""Database servers that the tests start themselves, on loopback."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from glob import glob
from pathlib import Path

import sqlalchemy

from airflow_audit_listener.demo.sandbox import free_port, wait_until

_numbers = itertools.count()


def find_program(name):
    folders = [os.environ["PATH"], *sorted(glob("/usr/lib/postgresql/*/bin")), "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(folders)) or name


def engine_for(url):
    return sqlalchemy.create_engine(
        url, poolclass=sqlalchemy.pool.NullPool, isolation_level="AUTOCOMMIT"
    )


def execute(url, statement, **values):
    with engine_for(url).connect() as db:
        result = db.execute(sqlalchemy.text(statement), values)
        return result.all() if result.returns_rows else []


class SQLite:
    kind = "sqlite"
    copies = True

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def new_database(self, home, template=None):
        if template:
            execute(template, f"VACUUM INTO '{home}/airflow.db'")
        return f"sqlite:///{home}/airflow.db"


class Server:
    stop_signal = signal.SIGTERM

    def __enter__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="audit-db-"))
        self.user = "nobody" if os.geteuid() == 0 else None  # these servers refuse to be root
        if self.user:
            shutil.chown(self.folder, self.user)
        self.initialise()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def spawn(self, program, *args):
        with (self.folder / f"{program}.out").open("ab") as log:
            command = [find_program(program), *map(str, args)]
            return subprocess.Popen(
                command, user=self.user, cwd=self.folder, stdout=log, stderr=log
            )

    def start(self):
        self.process = self.spawn(*self.command())
        wait_until(self.answers, f"{self.kind} to start", 60)

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()

    def answers(self):
        try:
            return execute(self.url(self.admin_database), "SELECT 1")
        except sqlalchemy.exc.OperationalError:
            return False

    def new_database(self, home, template=None):
        name = f"airflow_{next(_numbers)}"
        copy = f" TEMPLATE {template.rpartition('/')[2]}" if template else ""
        execute(self.url(self.admin_database), f"CREATE DATABASE {name}{copy}")
        return self.url(name)


class Postgres(Server):
    kind = "postgres"
    copies = True
    admin_database = "postgres"
    stop_signal = signal.SIGINT  # does not wait for clients

    def initialise(self):
        options = ("-D", "data", "-U", "airflow", "-A", "trust", "-E", "UTF8", "--no-locale")
        assert self.spawn("initdb", *options).wait() == 0

    def command(self):
        return "postgres", "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", "", "-N", 200

    def url(self, name):
        return f"postgresql+psycopg2://airflow@127.0.0.1:{self.port}/{name}"


class PgBouncer(Postgres):
    """PostgreSQL behind PgBouncer in transaction mode."""

    copies = False  # its idle connections would block the copy

    def __enter__(self):
        super().__enter__()
        direct, self.pooled_port = self.port, free_port()
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={direct} user=airflow\n[pgbouncer]\n"
            f"listen_addr=127.0.0.1\nlisten_port={self.pooled_port}\nunix_socket_dir=\n"
            "auth_type=any\npool_mode=transaction\nmax_client_conn=300\nserver_login_retry=1\n"
        )
        self.bouncer = self.spawn("pgbouncer", "pgbouncer.ini")
        return self

    def __exit__(self, *_):
        self.bouncer.kill()
        self.bouncer.wait()
        super().__exit__()

    def new_database(self, home, template=None):
        return (
            super().new_database(home, template).replace(f":{self.port}/", f":{self.pooled_port}/")
        )


class MySQL(Server):
    kind = "mysql"
    copies = False
    admin_database = "mysql"

    def initialise(self):
        data = f"--datadir={self.folder}/data"
        assert self.spawn("mysqld", "--no-defaults", "--initialize-insecure", data).wait() == 0

    def command(self):
        files = (f"--datadir={self.folder}/data", f"--socket={self.folder}/socket")
        network = ("--bind-address=127.0.0.1", f"--port={self.port}", "--mysqlx=OFF")
        return "mysqld", "--no-defaults", *files, *network, "--skip-log-bin"

    def url(self, name):
        return f"mysql+mysqldb://root@127.0.0.1:{self.port}/{name}?charset=utf8mb4"


SERVERS = {"sqlite": SQLite, "postgres": Postgres, "pgbouncer": PgBouncer, "mysql": MySQL}
