"""What the adapters over the providers' SDKs share: keys, one lazy client, retries and rate limits."""

import os
import random
import threading
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from importlib.util import find_spec
from typing import Any, ClassVar, Generic, TypeVar
from urllib.parse import urlsplit

from verdict.adapters.judges.throttle import Throttle
from verdict.domain.errors import InputError, MissingExtraError
from verdict.domain.evaluation.failures import RETRIED_STATUSES, http_status
from verdict.domain.ports.judge_model import CompletionRequest, CompletionResponse

Client = TypeVar("Client")

_FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 120.0
_LOST_TURN = 0.25


class HostedAdapter(ABC, Generic[Client]):
    """When the retries are used up, the SDK's own exception propagates."""

    name: str
    _sdk: ClassVar[str]
    _key_variables: ClassVar[tuple[str, ...]]
    _base_url_variable: ClassVar[str]

    def __init__(
        self,
        api_key: str | None = None,
        *,
        max_retries: int = 4,
        base_url: str | None = None,
        timeout: float = 60.0,
        structured_output: bool = True,
    ) -> None:
        self._api_key = api_key or next(filter(None, map(os.environ.get, self._key_variables)), None)
        self._max_retries = max_retries
        self._base_url = base_url or os.environ.get(self._base_url_variable) or None
        self._timeout = timeout
        self._structured_output = structured_output
        self._client: Client | None = None
        self._connecting = threading.Lock()
        self._throttle = Throttle()

    @property
    def config(self) -> dict[str, Any]:
        """Another server may give the same name to another model. Credentials in its URL are left out."""
        config: dict[str, Any] = {"structured_output": self._structured_output}
        if self._base_url:
            url = urlsplit(self._base_url)
            config["endpoint"] = url.netloc.rpartition("@")[2].lower() + url.path.rstrip("/")
        return config

    @property
    def obstacle(self) -> str | None:
        """Why no call can be made, found without loading the SDK."""
        try:
            self._key()
        except InputError as error:
            return str(error)
        with suppress(ImportError):
            if find_spec(self._sdk):
                return None
        return str(self._missing_sdk())

    def complete(self, req: CompletionRequest) -> CompletionResponse:
        client = self._connected()
        schema = req.schema if self._structured_output else None
        retries = 0.0
        while True:
            successes = self._throttle.successes
            with self._throttle.turn():
                try:
                    response = self._send(client, req, schema)
                    self._throttle.succeeded()
                    return response
                except Exception as error:
                    status, wait = http_status(error), _wait_after(error, retries)
                    if status == 429:
                        self._throttle.slow_down(wait)
                    passing = status in RETRIED_STATUSES or self._is_connection_error(error)
                    if not passing or retries >= self._max_retries:
                        raise
            # Losing a turn to calls that got through says little about this one.
            retries += _LOST_TURN if status == 429 and self._throttle.successes > successes else 1
            time.sleep(wait * random.uniform(1, 1.5))

    def _connected(self) -> Client:
        with self._connecting:
            if self._client is None:
                try:
                    self._client = self._connect(self._key())
                except ImportError as error:
                    raise self._missing_sdk() from error
            return self._client

    def _key(self) -> str:
        if not (self._api_key or self._base_url):
            raise InputError(f"A judge on {self.name} needs a key: set {' or '.join(self._key_variables)}")
        # A local server needs no key, but the SDKs insist on one.
        return self._api_key or "unused"

    def _missing_sdk(self) -> MissingExtraError:
        return MissingExtraError(f"A judge on {self.name}", self.name)

    @abstractmethod
    def _connect(self, api_key: str) -> Client: ...

    @abstractmethod
    def _send(
        self, client: Client, req: CompletionRequest, schema: dict[str, Any] | None
    ) -> CompletionResponse: ...

    @abstractmethod
    def _is_connection_error(self, error: Exception) -> bool: ...


def split_system(req: CompletionRequest) -> tuple[str, list[dict[str, str]]]:
    """For the APIs that take instructions apart from the conversation."""
    system = "\n\n".join(each["content"] for each in req.messages if each["role"] == "system")
    return system, [each for each in req.messages if each["role"] != "system"]


def _wait_after(error: Exception, retries: float) -> float:
    """What the server asked for, or else a wait that doubles."""
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    seconds = _FIRST_WAIT_SECONDS * 2**retries
    for header, unit in (("retry-after", 1), ("retry-after-ms", 0.001)):
        with suppress(KeyError, ValueError):
            seconds = max(0.0, float(headers[header]) * unit)
    return min(seconds, _LONGEST_WAIT_SECONDS)
