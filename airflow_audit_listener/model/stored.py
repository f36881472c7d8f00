"""The JSON in the journal and in hand-overs. It is stored: keys may be added, never changed."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

Link = tuple[str | None, str | None]  # a trace id and a span id
Place = tuple[int, float | None, float]  # a run's number, the end of its data, and when it failed
Span = tuple[float, float]  # from and to, as timestamps
Digits = dict[str, int | None]  # by column: the decimals that it keeps, or None if it is missing


class Statement(TypedDict, total=False):
    """One that a hook ran. Never its text."""

    verb: str
    rows: int
    query_id: str
    times: int  # if it ran more than once, with the same result


class Details(TypedDict, total=False):
    """The `details` column."""

    inlets: list[str]
    outlets: list[str]
    query_ids: list[str]
    facts: dict[str, Any]
    cut: list[str]  # the parts that were too bulky to hand over
    cause: str
    example: str
    statements: list[Statement]
    marked: bool  # by someone whom Airflow does not name
    caused_by: list[str]  # of a run: the ids of the attempts that started it
    conf_keys: list[str]
    conf_digest: str
    # Of a change:
    via: str  # the request's name in Airflow's event log
    inferred: bool
    run_id: str
    state: str
    note: str
    fields: list[str]
    chosen: list[str]
    bundle_name: str
    bundle_version: str
    first_date: str
    last_date: str


class SpanPart(TypedDict, total=False):
    """What task code set on the attempt's span, in one of its processes."""

    attributes: dict[str, Any]
    events: Sequence[tuple[str, int, dict[str, Any]]]  # name, nanoseconds, attributes


class Context(TypedDict, total=False):
    """What notices, links and spans need of an END or OVERRIDE, besides its columns."""

    traceback: str
    site: str | None  # the file and function that raised
    region: tuple[str, int]
    recipients: Sequence[str]  # of a final failure
    blocked_by: list[str]  # the failed tasks behind an UPSTREAM_FAILED
    owners: dict[str, str]  # of the failed task, or of the unfinished ones
    tags: Sequence[str]
    by_hand: bool  # someone triggered or cleared the run, and awaits its outcome
    unfinished: dict[str, list[str]]  # if a run failed of itself: its tasks, and their recipients
    root: bool  # of a pass: whether we send its span
    parent: str | None  # of an attempt, which has no span without one
    after: str | None  # the upstream span that it waited for
    root_span: str
    links: Sequence[Link]
    sampled: bool | None
    span: list[SpanPart]


class Share(TypedDict):
    """As much of a cause as one recipient may hear."""

    example: str
    tasks: dict[str, list[int]]  # each with the `seq` of its failures


class Series(TypedDict, total=False):
    """The running total of one metric."""

    name: str
    labels: dict[str, str]
    since: int
    seq: int  # of the last event counted
    count: int
    buckets: list[int]
    sum: float
    min: float
    max: float


class Audience(TypedDict):
    """What routes ask of a DAG."""

    tags: Sequence[str]
    owners: Mapping[str, str]
    recipients: Mapping[str, Sequence[str]]
