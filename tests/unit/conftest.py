import pytest
import sqlalchemy


@pytest.fixture
def journal(database, tmp_path, monkeypatch):
    """An empty journal, in a database of its own."""
    import airflow.settings

    from airflow_audit_listener.journal import migrate

    engine = sqlalchemy.create_engine(database.new_database(tmp_path))
    monkeypatch.setattr(airflow.settings, "engine", engine)
    migrate.upgrade()
    yield engine
    engine.dispose()


@pytest.fixture
def warehouse(emulator, monkeypatch):
    database = emulator.new_database()
    for name, value in database.env.items():
        monkeypatch.setenv(name, value)
    return database
