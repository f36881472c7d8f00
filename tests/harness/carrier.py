"""One sink's delivery, driven a round at a time in the test's own process."""

from types import SimpleNamespace

from airflow_audit_listener.courier.delivery import Delivery
from airflow_audit_listener.host.database import engine
from airflow_audit_listener.journal import cursors, lease
from airflow_audit_listener.model.settings import Settings
from airflow_audit_listener.sinks import health, registry


def read_health():
    with engine().connect() as db:
        return health.read(db)


class Carrier:
    def __init__(self, name, term, settings=None):
        self.name, self.term = name, term
        (sink,) = [sink for sink in registry.known() if sink.name == name]
        with lease.writing(term) as db:
            cursors.register(db, name, with_history=sink.is_archive)
        self.delivery = Delivery(name, settings or Settings(), term)

    def round(self):
        """Returns the sink's health afterwards."""
        try:
            self.delivery._round()
        except Exception as error:
            outcome = SimpleNamespace(exception=lambda error=error: error)
            self.delivery._record_failure(SimpleNamespace(outcome=outcome))
        return next(sink for sink in read_health().sinks if sink.name == self.name)

    def flush(self, *, replay=False):
        with lease.writing(None) as db:
            cursors.request_flush(db, replay=replay)
        return self.round()
