"""What an attempt handed over, as columns. One that deferred hands over once from each process."""

from collections.abc import Sequence
from typing import Any

from ..model.notes import Note, as_count


def columns(notes: Sequence[Note], *, succeeded: bool) -> dict[str, Any]:
    if not notes:
        return {}
    details = _merged_details(notes)
    recorded = as_count(details.get("facts", {}).get("rows"))
    # What a failed attempt wrote may have been rolled back.
    counted = _counted_rows(notes) if succeeded else None
    return {
        "cpu_sec": sum(note.cpu_sec or 0 for note in notes),
        "peak_rss_mb": max(note.peak_rss_mb or 0 for note in notes),
        "rows_written": counted if recorded is None else recorded,
        "details": details or None,
    }


def _counted_rows(notes: Sequence[Note]) -> int | None:
    counts = [note.rows for note in notes if note.rows is not None]
    is_whole = any(n.kind == "end" for n in notes) and not any(n.has_uncounted_rows for n in notes)
    return sum(counts) if counts and is_whole else None


def _merged_details(notes: Sequence[Note]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for note in notes:
        for name, value in note.details.items():
            earlier = merged.get(name)
            if isinstance(earlier, list) and isinstance(value, list):
                value = earlier + [v for v in value if name == "statements" or v not in earlier]
            elif isinstance(earlier, dict) and isinstance(value, dict):
                value = earlier | value
            merged[name] = value
    return merged
