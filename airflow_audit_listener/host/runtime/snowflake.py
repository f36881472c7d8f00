"""Logs in to Snowflake as the provider would, with limits that the provider does not pass on."""

import os
import sys
import threading
from typing import Any
from urllib.parse import quote

TIMEOUT = 60
# An account or a user may have other defaults, under which our times would be misread.
_PINNED = {"TIMEZONE": "UTC", "TIMESTAMP_INPUT_FORMAT": "AUTO"}


class _WithoutPandas:
    """The connector loads Pandas and Arrow if it finds them: 60 MiB that we have no use for."""

    def __enter__(self) -> None:
        self._thread = threading.current_thread()  # a timetable or a log handler may want it
        sys.meta_path = [self, *sys.meta_path]  # a new list, since others may be walking the old

    def __exit__(self, *_: object) -> None:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas" and threading.current_thread() is self._thread:
            raise ModuleNotFoundError(name)


def _params(conn_id: str) -> dict[str, Any]:
    with _WithoutPandas():
        import snowflake.connector  # noqa: F401
    from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook

    params = SnowflakeHook(snowflake_conn_id=conn_id)._get_conn_params
    return dict(params() if callable(params) else params)  # a property in older providers


def connect(conn_id: str) -> Any:
    # Otherwise each process's first login probes cloud metadata addresses, for up to 10 s.
    os.environ.setdefault("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true")
    params = _params(conn_id)
    import snowflake.connector

    session = {k.upper(): v for k, v in (params.get("session_parameters") or {}).items()}
    params.update(
        session_parameters={"QUERY_TAG": "airflow-audit-listener", **session, **_PINNED},
        paramstyle="qmark",
        autocommit=True,
        login_timeout=TIMEOUT // 2,
        network_timeout=TIMEOUT,
        socket_timeout=TIMEOUT,
    )
    return snowflake.connector.connect(**params)


def signed_token(conn_id: str) -> str:
    """For the REST API."""
    from airflow.providers.snowflake.utils.sql_api_generate_jwt import JWTGenerator
    from cryptography.hazmat.primitives.serialization import load_der_private_key

    params = _params(conn_id)
    method = str(params.get("authenticator") or "snowflake").lower()
    if not params.get("private_key") or method == "oauth":
        raise PermissionError(
            f"streaming needs a key pair, and connection {conn_id} logs in by "
            f"{'password' if method == 'snowflake' else method}. Give it a private_key_file or "
            "private_key_content, or set [audit] snowflake_ingest to merge."
        )
    key = load_der_private_key(params["private_key"], None)
    return str(JWTGenerator(params["account"], params["user"], key).get_token())


def proxies(conn_id: str) -> dict[str, str]:
    """The connection's own proxy, as Requests takes it."""
    params = _params(conn_id)
    if not (host := params.get("proxy_host")):
        return {}
    login = (quote(params.get(name) or "", safe="") for name in ("proxy_user", "proxy_password"))
    prefix = f"{':'.join(login)}@" if params.get("proxy_user") else ""
    return {"https": f"http://{prefix}{host.split('://')[-1]}:{params.get('proxy_port', 80)}"}
