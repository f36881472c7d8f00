"""Ids are computed from identity, so that sending anything again is harmless."""

import hashlib
import json
from datetime import datetime


def digest(*parts: str | int | datetime | None) -> str:
    return hashlib.sha256(json.dumps(parts, default=datetime.timestamp).encode()).hexdigest()[:32]


def attempt_id(
    deployment: str,
    dag_id: str,
    run_id: str,
    task_id: str,
    map_index: int,
    try_number: int,
    row_id: str | int,
) -> str:
    """`row_id` tells apart iterations of a loop and reused run ids.

    It is Airflow's id of the attempt or, where there is none, of the run.
    """
    return digest(deployment, dag_id, run_id, task_id, map_index, try_number, row_id)


def span_id(attempt_id: str) -> str:
    return attempt_id[:16]


def rerun_id(audit_id: str, event_time: datetime) -> str:
    """For a row whose id is taken, because Airflow's database was restored and it ran again."""
    return digest(audit_id, event_time)


def keyed(secret: str, text: str, size: int = 16) -> str:
    """Equal for equal texts, and of no help in guessing one without the secret."""
    data = text.encode(errors="surrogatepass")
    return hashlib.blake2b(data, key=secret.encode(), digest_size=size).hexdigest()
