"""The journal, incidents and every channel in the test's own process, on a fake clock."""

import itertools
import json
from datetime import datetime, timedelta

from airflow_audit_listener.host.database import engine
from airflow_audit_listener.host.runtime import logs
from airflow_audit_listener.journal import cursors, lease, records
from airflow_audit_listener.model import events
from airflow_audit_listener.model.incidents import Incident, Silence
from airflow_audit_listener.model.settings import parse_settings
from airflow_audit_listener.sinks import registry

from .carrier import Carrier, read_health
from .history import append, at, run_of


class Office:
    def __init__(self, monkeypatch):
        office = self

        class Clock(datetime):
            @classmethod
            def now(cls, tz=None):
                office.now += timedelta(microseconds=1)
                return office.now

        self.now, self._numbers = at(), itertools.count(1)
        monkeypatch.setattr(events, "datetime", Clock)
        tail = logs.Tail(["a line of the log"])
        monkeypatch.setattr(logs, "read_tails", lambda places: dict.fromkeys(places, tail))

    def start(self, *routes, **options):
        """A new leader, with nothing in its memory."""
        self.settings = parse_settings({"routes": json.dumps(routes), **options}.get)
        return self.restart()

    def restart(self):
        self.term = lease.claim("me", events.now())
        with lease.writing(self.term) as db:
            for sink in registry.configured(self.settings).values():
                sink.register(db)
        self.incidents = Carrier("incidents", self.term, self.settings)
        self.incidents.round()
        with engine().connect() as db:
            sinks = cursors.read_all(db).items()
        names = [name for name, row in sinks if row.acked_seq == cursors.NO_EVENTS]
        looking = ("watch", "changes")
        self.channels = [Carrier(n, self.term, self.settings) for n in names if n not in looking]
        for channel in self.channels:
            channel.feeder = None
        return self.wait(0)

    def run(self, dag_id="d", then=1, number=None, options=(), **outcomes):
        number = number or next(self._numbers)
        append(run_of(dag_id, number, events.now(), outcomes, **dict(options)))
        return self.wait(0).wait(then) if then else self

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)
        with lease.writing(self.term, swept_at=events.now()) as db:
            cursors.change(db, "incidents", flush_requested=True)  # its upkeep has a real clock
        assert self.incidents.round().last_error is None
        for channel in self.channels:
            channel.round()
        return self

    def silence(self, seconds, dag="d", **more):
        times = {"created_at": self.now, "expires_at": self.now + timedelta(seconds=seconds)}
        with lease.writing(None) as db:
            records.save(db, [Silence(dag=dag, reason="why", created_by="ann", **times, **more)])

    def stored(self, kind=Incident):
        with engine().connect() as db:
            found = records.read(db, kind)
        return sorted(found, key=lambda one: getattr(one, "first_seq", 0))

    def health(self, name):
        return next(sink for sink in read_health().sinks if sink.name == name)
