"""Streams each row once. The service skips no repeats, so what may be one is left to MERGE."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import uuid4

from ...host.database import engine
from ...journal import cursors, lease, streams
from ...model import ids
from ...model.events import now
from ...model.seals import EPOCH, Row
from ...model.settings import Settings
from ...model.streams import Stream
from ...plumbing.batching import batches
from . import NAME
from .session import Session
from .snowpipe import MAX_BYTES, Snowpipe, StreamingError, path_of
from .stored import StoredTable, as_json

COMMIT_LIMIT = timedelta(minutes=2)  # after which we append again; it usually takes seconds
_CLOCK_SLACK = timedelta(minutes=15)
_MOST_TAKEN = 100_000


class Progress(NamedTuple):
    """By `audit_id`. A row that is in neither has to be merged."""

    in_flight: set[str]
    committed: dict[str, str | None]  # with why it may be missing all the same


class Streamer:
    def __init__(
        self,
        settings: Settings,
        term: lease.Term | None,
        session: Session,
        tables: Mapping[str, StoredTable],
    ) -> None:
        """The session is logged in, and so knows the account's host and where the tables are."""
        self._term, self._tables, login = term, tables, session.connection
        self._api = Snowpipe(session.conn_id, f"{login.host}:{login.port}")
        self._place, self._deployment = [login.database, login.schema], settings.deployment
        self._taken: dict[str, set[str]] = {}  # once the channels are open
        # Of each stream: the first row in flight, and since when.
        self._awaited: dict[str, tuple[list[str], datetime]] = {}

    def write(self, key: str, rows: Sequence[Row], repeats: Collection[str] = ()) -> Progress:
        """Appends those that are new, and does not wait. Offer them again until they are settled.

        `repeats` are the ids of those that may be in the table already.
        """
        try:
            if not self._taken:
                self._open_all()
            return self._write(key, rows, repeats)
        except Exception:
            self._taken = {}  # only opening the channels again shows what became of an append
            raise

    def check(self) -> None:
        """On channels of its own, which fence nobody."""
        for key in self._tables:
            self._api.open(path := self._path(key, f"CHECK_{uuid4().hex}"))
            self._api.status(path)
            self._api.drop(path)

    def end(self) -> None:
        """Before the first MERGE, or rows that are still in flight would land a second time."""
        with lease.writing(self._term) as db:
            known = streams.read_all(db)
        for stream in known.values():
            self._leave(stream)
            with lease.writing(self._term) as db:
                streams.forget(db, stream)

    def _leave(self, stream: Stream) -> None:
        try:
            self._api.open(stream.path)
        except Exception:  # it may be left because it no longer works
            if now() - stream.appended_at < COMMIT_LIMIT:
                raise

    def _path(self, key: str, channel: str) -> str:
        named = self._tables[key].table.name.upper().split(".")
        database, schema, table = self._place[: 3 - len(named)] + named
        return path_of(database, schema, table, f"AIRFLOW_AUDIT_{channel.upper()}")

    def _open_all(self) -> None:
        self._awaited, taken = {}, {}
        for key in self._tables:
            with lease.writing(self._term) as db:  # a deposed leader must not fence its successor
                stream, secret = streams.read_all(db).get(key), lease.read(db).secret
                delivered_at = cursors.read_all(db)[NAME].last_success_at
            path = self._path(key, ids.keyed(secret, self._deployment, 8))
            if stream and stream.path != path:
                self._leave(stream)
            status = self._api.open(path)
            if stream and stream.path == path and stream.follow(status):
                stream.in_flight = []
                with lease.writing(self._term) as db:
                    streams.save(db, stream)
            else:
                fresh = Stream(key, path, status.offset_token, status.dropped, now())
                self._begin(fresh, stream.appended_at if stream else delivered_at)
            with engine().connect() as db:
                taken[key] = streams.taken(db, key)
        self._taken = taken

    def _begin(self, stream: Stream, known_until: datetime | None) -> None:
        """At first, after merging, and after a restore, only the table knows which rows it has."""
        since = known_until - _CLOCK_SLACK if known_until else EPOCH
        taken = self._tables[stream.id].ids_loaded(since, _MOST_TAKEN)
        with lease.writing(self._term) as db:
            streams.begin(db, stream, taken)
            if len(taken) == _MOST_TAKEN:
                cursors.change(db, NAME, doubted_until=now())

    def _write(self, key: str, rows: Sequence[Row], repeats: Collection[str]) -> Progress:
        with engine().connect() as db:
            stream = streams.read_all(db)[key]
            doubted_until = cursors.read_all(db)[NAME].doubted_until or EPOCH
        self._follow(stream)
        in_flight, committed, new = set(stream.in_flight), {}, []
        for row in rows:
            one, is_doubted = row["audit_id"], row["event_time"] <= doubted_until
            if one in in_flight or one in repeats or one in self._taken[key] or is_doubted:
                continue
            if one in stream.committed:
                committed[one] = stream.committed[one]
            else:
                new.append(row)
        if new:
            stream.committed = committed
            self._append(stream, new)
        return Progress(set(stream.in_flight), committed)

    def _follow(self, stream: Stream) -> None:
        if not stream.follow(self._api.status(stream.path)):
            raise StreamingError("has an offset that this journal did not write")
        first, since = self._awaited.get(stream.id, ([], now()))
        if first != stream.in_flight[:1]:
            self._awaited[stream.id] = (stream.in_flight[:1], now())
        elif first and now() - since > COMMIT_LIMIT:
            raise StreamingError(f"has committed nothing for {COMMIT_LIMIT.seconds} s")

    def _append(self, stream: Stream, rows: Sequence[Row]) -> None:
        stream.in_flight += [row["audit_id"] for row in rows]
        stream.appended_at = now()
        with lease.writing(self._term) as db:
            streams.save(db, stream)
        loaded = {"loaded_at": stream.appended_at}
        lines = ((row["audit_id"], f"{as_json(row | loaded)}\n") for row in rows)
        for batch in batches(lines, MAX_BYTES, lambda line: len(line[1])):
            self._api.append(stream.path, [text for _, text in batch], batch[-1][0])
