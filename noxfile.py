"""`nox` runs lint, types and tests against the built wheel. `nox -l` lists the rest."""

from pathlib import Path

import nox

nox.options.sessions = ["lint", "types", "unit", "smoke"]
nox.options.default_venv_backend = "uv|virtualenv"

LATEST = "3.4"
LAST_RELEASE = "1d7a030"
MINORS = ["2.11", "3.0", "3.1", "3.2", "3.3", LATEST]
DBT = ("dbt-core==1.10.*", "dbt-duckdb")
FAB = "apache-airflow-providers-fab"  # for the pages
GIT = ("apache-airflow-providers-git", "gitpython<3.3")  # a newer one needs Git 2.52
SNOWDUCK = ("snowduck[server]==0.3.0", "sqlglot==30.18.*")  # it needs an older DuckDB than fakesnow
SMOKE = "main_job or demo_shows"
OLDEST_OPENTELEMETRY = "1.27.0"
ENV = {"SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true", "UV_COMPILE_BYTECODE": "1"}
# Newer releases of these install beside that Airflow, but do not work with it.
PINS = {
    "2.11": ["pyarrow<22"],
    "3.0": ["pyarrow<22", "fastapi<0.118", "pyjwt<2.11"],
    "3.2": ["fastapi<0.137", "cadwyn<7.1", "svcs<26"],
}


def beside(airflow):
    git = GIT * (airflow != "2.11")
    return [".[test]", f"apache-airflow=={airflow}.*", *git, *PINS.get(airflow, ())]


def install(session, *packages, airflow=LATEST):
    """Build the wheel, and install it beside the latest patch of that Airflow."""
    session.env.update(ENV)
    session.install(*beside(airflow), *packages)
    again = "--reinstall" if session.venv_backend == "uv" else "--force-reinstall"
    session.install(again, "--no-deps", ".")  # a reused environment has the same version number


def install_snowduck(session):
    session.install(
        "--upgrade", "--target", Path(session.virtualenv.location, "snowduck"), *SNOWDUCK
    )


def pytest(session, *args, **options):
    # The script, unlike `python -m pytest`, leaves the checkout off the path.
    session.run("pytest", "-q", *args, *session.posargs, **options)


@nox.session
def lint(session):
    session.install("ruff", "sqlfluff", "import-linter")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("sqlfluff", "lint", "sql")
    session.run("lint-imports", "--no-cache")


@nox.session
def types(session):
    install(session, "mypy", "types-psutil")
    session.run("mypy")


@nox.session
def unit(session):
    """Unit tests. No Airflow is started. Add `-- --cov` for coverage, which takes longer."""
    install(session)
    install_snowduck(session)
    pytest(session, "tests/unit", "-k", "not breadth", "--numprocesses=2", "--dist=worksteal")


@nox.session
def smoke(session):
    """The demo and the main job, on SQLite. It needs no server."""
    install(session)
    pytest(session, "-k", SMOKE)


@nox.session
def stories(session):
    """The other end-to-end stories, and the tests of what is stored, on PostgreSQL."""
    install(session, FAB)
    install_snowduck(session)
    stored = "test_journal or test_formats or test_reports or test_volumes"
    pytest(session, "tests/unit", "--database=postgres", "--numprocesses=2", "-k", stored)
    pytest(session, "--database=postgres", "-k", f"not (unit or breadth or {SMOKE})")


@nox.session
def breadth(session):
    """Less usual set-ups, which CI leaves out for time."""
    install(session, FAB)
    install_snowduck(session)
    pytest(session, "--database=postgres", "-m", "breadth")


@nox.session
@nox.parametrize("airflow", MINORS, ids=MINORS)
def matrix(session, airflow):
    """The suite on one Airflow minor and PostgreSQL. Takes pytest's options, such as --database."""
    install(session, *[FAB] * (airflow not in ("2.11", "3.0")), airflow=airflow)
    install_snowduck(session)
    older = () if airflow == LATEST else ("-k", "not one_version")
    pytest(session, "--database=postgres", *older)
    if airflow == MINORS[0] and not session.posargs:  # only there can a run get its old ids back
        session.run("pytest", "-q", "--database=sqlite", "-k", "with_the_same_run_id")


@nox.session
def oldest_otel(session):
    """Telemetry with the oldest OpenTelemetry that we declare."""
    packages = ("sdk", "exporter-otlp")
    pins = (f"opentelemetry-{name}=={OLDEST_OPENTELEMETRY}" for name in packages)
    install(session, *pins, airflow=MINORS[0])  # the latest Airflow needs a newer one
    pytest(session, "--database=postgres", "-k", "test_telemetry or test_otlp")


@nox.session
def soak(session):
    """Fifty kills of the courier and five of the scheduler, in each way of writing."""
    install(session)
    install_snowduck(session)
    pytest(session, "--database=postgres", "-m", "soak", "-s")


@nox.session
def deployments(session):
    """Celery, S3 logs, OpenLineage and run_as_user. Needs redis-server."""
    providers = ("celery", "redis", "amazon", "openlineage")
    install(session, "moto[server]", *(f"apache-airflow-providers-{name}" for name in providers))
    pytest(session, "--database=postgres", "-m", "deployment")


@nox.session
def operators(session):
    """Causes from Docker, Kubernetes, SSH, virtualenv and dbt tasks."""
    providers = (f"apache-airflow-providers-{n}" for n in ("docker", "cncf-kubernetes", "ssh"))
    install(session, *providers, "astronomer-cosmos", *DBT)
    pytest(session, "--database=postgres", "-m", "operators")


@nox.session
@nox.parametrize("older", ["2.11", "3.3", "release"], ids=["2.11", "3.3", "release"])
def upgrade(session, older):
    """Upgrade from an older Airflow, or from our last release, under an existing journal."""
    install(session, "uv")
    old = Path(session.create_tmp(), "older").resolve()
    packages, story = beside(older), "older_airflow"
    if older == "release":
        ours = f"airflow-audit-listener[test] @ git+{Path.cwd().as_uri()}@{LAST_RELEASE}"
        packages, story = [ours, *beside(LATEST)[1:]], "last_release"
    session.run("uv", "venv", "--clear", "--python", f"{session.bin}/python", old)
    session.run("uv", "pip", "install", "--python", old, *packages)
    pytest(session, "--database=postgres", "-m", "upgrade", "-k", story, env={"OLDER": str(old)})


@nox.session
def mysql(session):
    """The suite on MySQL. Needs mysqld and its client headers."""
    install(session, FAB, "mysqlclient", "aiomysql")
    install_snowduck(session)
    pytest(session, "--database=mysql")


@nox.session
def bench(session):
    """The figures in docs/performance.md. Name benchmarks to run only those."""
    peers = ("apache-airflow-providers-openlineage", "airflow-otel", "opentelemetry-sdk<1.46")
    install(session, *peers)
    install_snowduck(session)
    session.run("python", "benchmarks/run.py", *session.posargs)


@nox.session
def corpus(session):
    """Run the failures in tests/corpus again, and score them. Needs PostgreSQL and curl."""
    install(session, "uv")
    tools = Path(session.create_tmp(), "tools").resolve()
    session.run("uv", "venv", "--clear", "--python", f"{session.bin}/python", tools)
    session.run("uv", "pip", "install", "--python", tools, *DBT, "requests", "psycopg2-binary")
    session.run("python", "tests/corpus/make.py", tools)
    session.run("python", "tests/corpus/score.py")


@nox.session
def sql(session):
    """Write sql/tables.sql and sql/views.sql from the package's definitions."""
    install(session)
    schema = session.run(
        "airflow-audit",
        "schema",
        silent=True,
        stderr=None,
        env={"AIRFLOW_HOME": session.create_tmp()},
    )
    tables, first_view, views = schema.partition("\nCREATE OR REPLACE VIEW")
    Path("sql/tables.sql").write_text(tables)
    Path("sql/views.sql").write_text(first_view.lstrip() + views)
