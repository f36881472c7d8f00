"""Logs in to Snowflake as the provider would, with limits that the provider does not pass on."""

import os
from typing import Any

TIMEOUT = 60
# An account or a user may have other defaults, under which our times would be misread.
_PINNED = {"TIMEZONE": "UTC", "TIMESTAMP_INPUT_FORMAT": "AUTO"}


def connect(conn_id: str) -> Any:
    # Otherwise each process's first login probes cloud metadata addresses, for up to 10 s.
    os.environ.setdefault("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true")
    import snowflake.connector
    from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook

    params = SnowflakeHook(snowflake_conn_id=conn_id)._get_conn_params
    params = dict(params() if callable(params) else params)  # a property in older providers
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
