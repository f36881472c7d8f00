import pytest
import sqlalchemy
from harness.receivers import Collector, HttpCollector, Mailbox, Webhooks, use_mailbox


@pytest.fixture
def empty_database(database, tmp_path, monkeypatch):
    import airflow.settings

    engine = sqlalchemy.create_engine(database.new_database(tmp_path))
    monkeypatch.setattr(airflow.settings, "engine", engine)
    yield engine
    engine.dispose()


@pytest.fixture
def journal(empty_database):
    """An empty journal, beside an Airflow that has the DAG "d"."""
    from harness.tables import create

    from airflow_audit_listener.journal import migrate

    migrate.upgrade()
    with empty_database.begin() as db:
        dag, _ = create(db, "dag", "import_error").values()
        lives = {"is_stale": False} if "is_stale" in dag.c else {"is_active": True}
        db.execute(dag.insert().values(dag_id="d", has_import_errors=False, **lives))
    return empty_database


@pytest.fixture
def airflow(journal, monkeypatch):
    """Airflow's tables, as the latest version has them."""
    from airflow import settings
    from harness.tables import AirflowTables
    from sqlalchemy.orm import scoped_session, sessionmaker

    monkeypatch.setattr(settings, "Session", scoped_session(sessionmaker(journal)))
    return AirflowTables(journal)


@pytest.fixture
def term(journal):
    from airflow_audit_listener.journal import lease
    from airflow_audit_listener.model.events import now

    return lease.claim("me", now())


@pytest.fixture(params=[Collector, HttpCollector])
def collector(request, monkeypatch):
    with request.param() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def mailbox(monkeypatch):
    with Mailbox() as server:
        use_mailbox(server, monkeypatch)
        yield server


@pytest.fixture
def webhooks(monkeypatch):
    with Webhooks() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def warehouse(emulator, monkeypatch):
    database = emulator.new_database()
    for name, value in database.env.items():
        monkeypatch.setenv(name, value)
    yield database
    emulator.fault = emulator.poison = None


@pytest.fixture
def dags_stay(monkeypatch):
    """Made-up DAGs are not in Airflow's tables, and would count as removed."""
    from airflow_audit_listener.incidents.upkeep import Removals

    monkeypatch.setattr(Removals, "resolve", lambda *_: False)


@pytest.fixture
def office(journal, mailbox, webhooks, dags_stay, monkeypatch):
    from harness.office import Office

    return Office(monkeypatch)
