import os
import tempfile

import pytest
from hypothesis import settings

# Unit tests import Airflow into this process, and it must not see the developer's own.
for name in [name for name in os.environ if name.startswith(("AIRFLOW", "OTEL_"))]:
    del os.environ[name]
_home = tempfile.TemporaryDirectory(prefix="audit-tests-")
os.environ["AIRFLOW_HOME"] = _home.name
os.environ["SNOWFLAKE_DISABLE_PLATFORM_DETECTION"] = "true"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
pytest.register_assert_rewrite("harness")


def pytest_addoption(parser):
    parser.addoption(
        "--database",
        choices=("sqlite", "postgres", "pgbouncer", "mysql"),
        default="sqlite",
        help="Airflow's metadata database; the tests start the server",
    )


@pytest.fixture(scope="session")
def database(request):
    from harness.databases import SERVERS

    with SERVERS[request.config.getoption("--database")]() as server:
        yield server


@pytest.fixture(scope="session")
def emulator():
    from harness.emulator import Emulator

    with Emulator() as server:
        yield server


@pytest.fixture(scope="session")
def new_site(database, emulator, tmp_path_factory):
    """Makes an Airflow with the given DAG files and environment, and its own receivers."""
    from harness.site import Site

    template = None
    if database.copies:  # migrate once
        empty = Site(tmp_path_factory.mktemp("template"), database, emulator, (), {})
        empty.migrate()
        template = empty.database_url

    def make(*dag_files, migrated=True, copy_of=None, **env):
        home = tmp_path_factory.mktemp("site")
        source = copy_of or (template if migrated else None)
        return Site(home, database, emulator, dag_files, env, source)

    return make
