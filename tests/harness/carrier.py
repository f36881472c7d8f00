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
        self.name, self.term, settings = name, term, settings or Settings()
        sink = {one.name: one for one in registry.known()}.get(name) or registry.find(
            name, settings
        )
        with lease.writing(term) as db:
            sink.register(db)
        self.delivery = Delivery(name, settings, term, lambda: None)
        self.feeder = None if sink.reads_events else Carrier("incidents", term, settings)

    def round(self):
        """Returns the sink's health afterwards."""
        if self.feeder:
            assert self.feeder.round().last_error is None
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
