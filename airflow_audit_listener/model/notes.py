"""A note is what a hook knew and Airflow's tables do not: a hand-over or a hint.

For a failure with no hand-over, it is what the task's log says.
"""

import json
import math
import re
from dataclasses import dataclass, field
from typing import Any, Literal, get_origin

from ..plumbing.text import fit
from .addresses import parse_addresses
from .ids import digest
from .stored import Details, SpanPart

MAX_BYTES = 32_000
MAX_MESSAGE = 4_000
MAX_TRACEBACK = 8_000
MAX_RECIPIENTS = 50
_SLACK = 100  # for what cutting adds
_TEXT_LIMITS = {
    "error_type": 250,
    "error_message": MAX_MESSAGE,
    "error_site": 250,
    "traceback": MAX_TRACEBACK,
}


@dataclass(frozen=True)
class Note:
    kind: Literal["end", "pause", "hint", "log"]
    error_type: str | None = None
    error_message: str | None = None
    error_site: str | None = None
    traceback: str | None = None
    wall_sec: float | None = None
    made_at: float | None = None  # in seconds since 1970
    cpu_sec: float | None = None
    peak_rss_mb: float | None = None
    rows: int | None = None  # that its hooks wrote
    has_uncounted_rows: bool = False
    details: Details = field(default_factory=Details)
    span: SpanPart = field(default_factory=SpanPart)
    state: str | None = None  # as the task saw it; it counts only if a mark has since hidden it
    recipients: tuple[str, ...] | None = None  # None: as the DAG says

    def encode(self) -> str:
        """JSON of at most MAX_BYTES. The bulkiest parts give way, and `details.cut` names them."""
        if (excess := len((encoded := _json(vars(self))).encode()) - MAX_BYTES) <= 0:
            return encoded
        facts = dict(self.details.get("facts", {}))
        details: dict[str, Any] = {**self.details, "facts": facts}
        details["cut"] = list(self.details.get("cut", ()))
        values = vars(self) | {"details": details}
        parts = [(values, "span"), (values, "traceback"), *((facts, name) for name in facts)]
        parts += [(details, name) for name in details.keys() - {"facts", "cut"}]
        for size, holder, name in sorted(
            ((len(_json(holder[name]).encode()), holder, name) for holder, name in parts),
            key=lambda part: -part[0],
        ):
            del holder[name]
            details["cut"].append(name)
            if (excess := excess - size) < -_SLACK:
                break
        if not facts:
            del details["facts"]
        return _json({"span": {}, "traceback": None} | values)

    @property
    def topics(self) -> str:
        """The same for two notes of which the later has a value for all that the earlier has."""
        attributes = self.span.get("attributes", ())
        return digest(
            self.kind,
            self.has_uncounted_rows,
            *self.details,
            *self.details.get("facts", ()),
            *attributes,
        )

    @property
    def has_own_text(self) -> bool:
        """Of the task's making, and not only counts and the names of assets."""
        return bool(self.error_type or self.error_message or self.span or "facts" in self.details)

    @property
    def is_handover(self) -> bool:
        return self.kind in ("end", "pause")

    @classmethod
    def decode(cls, raw: object) -> "Note | None":
        """None for anything but a note: task code can write any XCom under our key."""
        try:
            if not isinstance(raw, str) or len(raw) > 3 * MAX_BYTES:
                return None
            data = json.loads(raw)
            if isinstance(data, str):  # some Airflow versions encode the value once more
                data = json.loads(data)
            if data["kind"] not in ("end", "pause", "hint", "log"):
                return None
            values: dict[str, Any] = {}
            for name, limit in _TEXT_LIMITS.items():
                values[name] = fit(data[name], limit) if data[name] else None
            for name in ("wall_sec", "made_at", "cpu_sec", "peak_rss_mb"):
                values[name] = None if data.get(name) is None else _storable(float(data[name]))
            if not all(0 <= (values[name] or 0) < 1e10 for name in ("wall_sec", "made_at")):
                return None
            values["details"] = _of_type(Details, _storable(dict(data["details"])))
            values["span"] = _of_type(SpanPart, _storable(dict(data["span"])))
            values["rows"] = as_count(data.get("rows"))
            values["has_uncounted_rows"] = bool(data.get("has_uncounted_rows"))
            if data.get("state") in ("success", "failed", "skipped"):
                values["state"] = data["state"]
            if (named := data.get("recipients")) is not None:
                values["recipients"] = parse_addresses(named)[:MAX_RECIPIENTS]
            return cls(data["kind"], **values)
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            return None


def as_count(value: object) -> int | None:
    """Also from its text, which is how a NumPy integer or a Decimal arrives."""
    digits = re.fullmatch(r"([0-9]{1,18})(\.0*)?", str(value).strip())
    return int(digits[1]) if digits else None


def _of_type(kind: type, data: dict[str, Any]) -> dict[str, Any]:
    outer: Any = {name: get_origin(hint) or hint for name, hint in kind.__annotations__.items()}
    return {name: value for name, value in data.items() if isinstance(value, outer.get(name, ()))}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _storable(value: Any, depth: int = 0) -> Any:
    if depth > 10:
        raise ValueError("nested too deeply")
    if isinstance(value, dict):
        return {fit(str(k), 250): _storable(v, depth + 1) for k, v in value.items()}
    if isinstance(value, list):
        return [_storable(item, depth + 1) for item in value]
    if isinstance(value, str):
        return fit(value, MAX_MESSAGE)
    return None if isinstance(value, float) and not math.isfinite(value) else value
