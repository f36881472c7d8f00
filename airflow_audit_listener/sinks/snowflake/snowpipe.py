"""The REST API of Snowpipe Streaming. A channel is named by its path."""

import gzip
from functools import partial
from typing import Any
from urllib.parse import quote

from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from ...host.runtime import snowflake
from ...model.streams import Status
from ...plumbing.deadline import within
from ...plumbing.text import one_line

MAX_BYTES = 4_000_000  # of one append
_TIMEOUT = 20
_GRANT = "urn:ietf:params:oauth:grant-type:jwt-bearer"


class StreamingError(Exception):
    def __init__(self, said: str, status_code: int | None = None) -> None:
        super().__init__(f"Snowpipe Streaming {said}")
        self.status_code = status_code


def path_of(database: str, schema: str, table: str, channel: str) -> str:
    """On the pipe that Snowflake makes for each table."""
    names = (quote(name, safe="$") for name in (database, schema, f"{table}-STREAMING", channel))
    return "databases/{}/schemas/{}/pipes/{}/channels/{}".format(*names)


class Snowpipe:
    def __init__(self, conn_id: str, account_host: str) -> None:
        import requests

        self._conn_id, self._account_host = conn_id, account_host
        self._http = requests.Session()
        self._proxies: dict[str, str] = {}
        self._host = self._token = ""
        self._continuations: dict[str, str] = {}

    def open(self, path: str) -> Status:
        """Fences whoever had it open, and discards what they had yet to commit."""
        answer = self._call("PUT", path, json={})
        self._continuations[path] = answer["next_continuation_token"]
        return _status(answer["channel_status"])

    def append(self, path: str, lines: list[str], offset_token: str) -> None:
        """That it returns does not mean that they will be committed."""
        answer = self._call(
            "POST",
            f"data/{path}/rows",
            params={"continuationToken": self._continuations[path], "offsetToken": offset_token},
            headers={"Content-Type": "application/x-ndjson", "Content-Encoding": "gzip"},
            data=gzip.compress("".join(lines).encode(), 1),
        )
        self._continuations[path] = answer["next_continuation_token"]

    def status(self, path: str) -> Status:
        pipe, _, name = path.rpartition("/channels/")
        answer = self._call("POST", f"{pipe}:bulk-channel-status", json={"channel_names": [name]})
        if name not in answer["channel_statuses"]:
            raise StreamingError("has dropped our channel")
        return _status(answer["channel_statuses"][name])

    def drop(self, path: str) -> None:
        self._signed("DELETE", path)

    def _call(self, method: str, path: str, **options: Any) -> Any:
        return self._signed(method, path, **options).json()

    def _signed(self, method: str, path: str, **options: Any) -> Any:
        def request() -> Any:
            url = f"{self._host}/v2/streaming/{path}"
            return self._request(method, url, self._token, **options)

        try:
            if self._token:
                return request()
        except StreamingError as error:
            if error.status_code != 401:  # the token lasts for an hour
                raise
        self._log_in()
        return request()

    def _log_in(self) -> None:
        self._token = ""
        signed = within(_TIMEOUT, partial(snowflake.signed_token, self._conn_id))
        self._proxies = within(_TIMEOUT, partial(snowflake.proxies, self._conn_id))

        def ask(method: str, path: str, name: str, **options: Any) -> str:
            headers = {"X-Snowflake-Authorization-Token-Type": "KEYPAIR_JWT"}
            url = f"{self._account_host}/{path}"
            answer = self._request(method, url, signed, headers=headers, **options)
            # Snowflake's reference shows JSON, and its tutorial plain text.
            return str(answer.json()[name] if answer.text[:1] == "{" else answer.text.strip())

        self._host = ask("GET", "v2/streaming/hostname", "hostname").replace("_", "-")
        form = {"grant_type": _GRANT, "scope": self._host}
        self._token = ask("POST", "oauth/token", "token", data=form)

    # After any other fault an append may have been taken, so it must not be made again.
    @retry(
        retry=retry_if_exception(lambda error: getattr(error, "status_code", None) == 429),
        wait=wait_exponential(0.25),
        stop=stop_after_attempt(5),
        reraise=True,
    )
    def _request(self, method: str, url: str, token: str, **options: Any) -> Any:
        def authorise(request: Any) -> Any:  # a plain header would lose to ~/.netrc
            request.headers["Authorization"] = f"Bearer {token}"
            return request

        options |= {"timeout": _TIMEOUT, "allow_redirects": False, "proxies": dict(self._proxies)}
        send = partial(self._http.request, method, f"https://{url}", auth=authorise, **options)
        try:
            answer = within(2 * _TIMEOUT, send)
        except Exception as error:  # its text has the whole URL
            said = f"was not reached at {url.partition('/')[0]} ({type(error).__name__})"
            raise StreamingError(said) from None
        if not 200 <= answer.status_code < 300:
            said = f"answered {answer.status_code} {one_line(answer.text, 300)}"
            raise StreamingError(said, answer.status_code)
        return answer


def _status(told: dict[str, Any]) -> Status:
    if (code := str(told.get("channel_status_code"))).startswith("ERR"):
        raise StreamingError(f"has given up our channel: {code}")
    # The reference has one name for the count on opening, and another afterwards.
    dropped = told["rows_errors"] if "rows_errors" in told else told["rows_error_count"]
    last_error = one_line(told.get("last_error_message") or "no reason", 300)
    return Status(told.get("last_committed_offset_token") or None, dropped, last_error)
