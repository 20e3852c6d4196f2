"""Requests to a vendor's API, with retries, and without exposing the keys."""

import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing
from typing import Any, TypeVar, cast

import httpx
from msgspec import Struct
from tenacity import RetryCallState, Retrying, retry_if_exception_type

from verdict.adapters.importers.json_lines import json_object
from verdict.domain.errors import InputError, VerdictError
from verdict.domain.ingest.records import Skip
from verdict.domain.retry import Backoff, RetryableError, is_retryable, retry_after

T = TypeVar("T")

_MAX_REPLY_BYTES = 256 * 2**20
MAX_WAIT_SECONDS = 900
ATTEMPTS = 4
# A quota by the minute can refuse for that long, and need not say when to come back.
_ATTEMPTS_WHEN_LIMITED = 10

_BACKOFF = Backoff(0.5, 30)
_RESET_HEADERS = ("X-RateLimit-Reset", "RateLimit-Reset")
_REDIRECTS = 3
_QUOTED_CHARACTERS = 200
_CHECK_KEYS = ". Check the keys in the environment, and the region in --base-url"

# What a server answers to a route that came in a later version.
NO_SUCH_ROUTE = (404, 405, 501)
_PAGING_FIELDS = ("meta", "total", "cursors", "next_cursor")


class RefusedError(InputError):
    """The server answered, and asking again would not help."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class ApiClient:
    """Makes requests, with retries. `secrets` are kept out of every message, and `warn` hears of each wait."""

    def __init__(
        self,
        base_url: str,
        headers: Mapping[str, str],
        secrets: Collection[str],
        timeout_seconds: float,
        warn: Callable[[str], None],
    ) -> None:
        self._base = _checked(base_url)
        self._stopped = threading.Event()
        self._secrets, self._timeout_seconds, self._warn = secrets, timeout_seconds, warn
        self._http = httpx.Client(base_url=self._base, headers=dict(headers), timeout=timeout_seconds)

    def stop(self) -> None:
        """Ends a wait on another thread, which would otherwise keep an interrupted process alive."""
        self._stopped.set()

    def close(self) -> None:
        self._http.close()

    def fetch(self, path: str, read: Callable[[bytes], T], params: Any = None, body: Any = None) -> T:
        """Sends a GET, or a POST if there is a body. `read` may raise RetryableError for an incomplete reply."""
        params = {name: value for name, value in (params or {}).items() if value is not None}
        body = body and {name: value for name, value in body.items() if value is not None}
        request = self._http.build_request("POST" if body else "GET", path, params=params or None, json=body)
        retrying = Retrying(
            retry=retry_if_exception_type(RetryableError),
            wait=_wait,
            stop=_gives_up,
            before_sleep=lambda state: self._warn(
                f"{self._cause(_fault(state))}. Trying again in {state.upcoming_sleep:g} s"
            ),
            sleep=self._sleep,
            reraise=True,
        )
        try:
            return retrying(lambda: read(self._reply_to(request)))
        except RetryableError as fault:
            raise VerdictError(
                f"{self._cause(fault)}. What was read is stored; run the same command again to continue"
            ) from None

    def _sleep(self, seconds: float) -> None:
        if self._stopped.wait(seconds):
            raise VerdictError("The reading was stopped")

    def _cause(self, fault: RetryableError) -> str:
        return f"{self._base.host} {self._safe(str(fault))}"

    def _reply_to(self, request: httpx.Request) -> bytes:
        for _ in range(_REDIRECTS + 1):
            response, content = self._send(request)
            if response.next_request is None:
                return self._accepted(response, content)
            request = response.next_request
            if (request.url.scheme, request.url.netloc) != (self._base.scheme, self._base.netloc):
                where = self._safe(f"{request.url.scheme}://{request.url.netloc.decode()}")
                message = f"redirects to {where}, and keys are not sent on. Check --base-url"
                raise RefusedError(f"{self._base.host} {message}", response.status_code)
        raise RefusedError(f"{self._base.host} redirects in a circle. Check --base-url", response.status_code)

    def _send(self, request: httpx.Request) -> tuple[httpx.Response, bytes]:
        deadline = time.monotonic() + self._timeout_seconds
        content = bytearray()
        try:
            with closing(self._http.send(request, stream=True)) as response:
                for chunk in response.iter_bytes():
                    content += chunk
                    if len(content) > _MAX_REPLY_BYTES:
                        raise InputError(f"A page is over {_MAX_REPLY_BYTES // 2**20} MiB. Lower --page-size")
                    if time.monotonic() > deadline:
                        raise httpx.ReadTimeout("")
        except httpx.TimeoutException:
            raise RetryableError(f"timed out after {self._timeout_seconds:g} s (see --timeout)") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise RetryableError(f"could not be read: {error}") from None
        return response, bytes(content)

    def _accepted(self, response: httpx.Response, content: bytes) -> bytes:
        status = response.status_code
        if response.is_success:
            return content
        said = " ".join(self._safe(content[:100_000].decode(errors="replace")).split())[:_QUOTED_CHARACTERS]
        answer = f"answered {status} to {response.request.url.path}" + (f": {said}" if said else "")
        if is_retryable(status):
            also = _RESET_HEADERS if status == 429 else ()
            raise RetryableError(answer, retry_after(response.headers, *also), status)
        hint = _CHECK_KEYS if status in (401, 403) else ""
        raise RefusedError(f"{self._base.host} {answer}{hint}", status)

    def _safe(self, message: str) -> str:
        for secret in self._secrets:
            message = message.replace(secret, "<SECRET>")
        return message


class ApiPage(Struct, frozen=True):
    """One page of a vendor's records, and the place where the next begins."""

    records: list[Any]
    # Any JSON value from which the API can go on, or None after the last page.
    next: Any
    warning: str | None = None


class VendorApi(ABC):
    """One vendor's API, set up for a query. Raises InputError if a key is missing from the environment."""

    base_url: str
    headers: dict[str, str]
    secrets: list[str]

    @abstractmethod
    def page(self, client: ApiClient, place: Any) -> ApiPage:
        """The page at `place`, or the first if that is None."""

    def scores(self, client: ApiClient, page: ApiPage) -> Iterator[list[Any]]:
        """Pages of the scores to read after this page of calls."""
        return iter(())


def by_cursor(fetch: Callable[[Any], tuple[list[Any], Any]]) -> Iterator[list[Any]]:
    """Each page's records, until a cursor is missing or repeats. `fetch` takes a cursor and gives the next too."""
    cursor, seen = None, set()
    while True:
        records, cursor = fetch(cursor)
        yield records
        if not cursor or str(cursor) in seen:
            return
        seen.add(str(cursor))


def key(*names: str) -> str | None:
    """The first of these variables that is set."""
    for name in names:
        if value := os.environ.get(name, "").strip():
            if not (value.isascii() and value.isprintable()):
                raise InputError(f"{name} holds characters that a key cannot have")
            return value
    return None


def required_key(*names: str) -> str:
    if (value := key(*names)) is None:
        raise InputError(f"Set {names[0]} in the environment")
    return value


def page_with(records: str) -> Callable[[bytes], dict[str, Any]]:
    """Reads a reply that must be a JSON object with a list under that name."""

    def read(content: bytes) -> dict[str, Any]:
        reply = json_object("", content)
        fields = {} if isinstance(reply, Skip) else reply[1]
        # Some servers leave an empty list out.
        if fields.get(records) is None and not fields.keys().isdisjoint(_PAGING_FIELDS):
            fields[records] = []
        if not isinstance(fields.get(records), list):
            raise RetryableError(
                f"answered with something other than a page of `{records}` (check --base-url)"
            )
        return fields

    return read


def list_page(content: bytes) -> list[Any]:
    """Reads a reply that must be a JSON list."""
    found: list[Any] = page_with("list")(b'{"list":' + content + b"}")["list"]
    return found


def _checked(base_url: str) -> httpx.URL:
    try:
        url = httpx.URL(base_url)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query:
        raise InputError("--base-url must be an http or https address without a password or a query")
    return url


def _fault(state: RetryCallState) -> RetryableError:
    return cast(RetryableError, state.outcome and state.outcome.exception())


def _wait(state: RetryCallState) -> float:
    asked = _fault(state).wait_seconds
    return _BACKOFF.after(state.attempt_number) if asked is None else asked


def _gives_up(state: RetryCallState) -> bool:
    attempts = _ATTEMPTS_WHEN_LIMITED if _fault(state).status == 429 else ATTEMPTS
    return state.attempt_number >= attempts or state.upcoming_sleep > MAX_WAIT_SECONDS
