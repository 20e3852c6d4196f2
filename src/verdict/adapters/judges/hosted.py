"""What the adapters over the providers' SDKs share: keys, one lazy client, retries and rate limits."""

import os
import re
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from typing import Any, ClassVar, Generic, TypeVar
from urllib.parse import urlsplit

from msgspec.structs import replace
from tenacity import RetryCallState, Retrying, retry_if_exception

from verdict.adapters.judges import rate_limiter
from verdict.adapters.providers.translator import Reply
from verdict.domain.errors import InputError, MissingExtraError
from verdict.domain.ports.judge import CallLimits, CompletionRequest, CompletionResponse
from verdict.domain.retry import Backoff, is_retryable, retry_after
from verdict.domain.scores.failures import BadReplyError, dooms_every_call, http_status, may_be_billed

Client = TypeVar("Client")

_BACKOFF = Backoff(1, 120)
# A 429 while other calls get through says little about this one, so it counts as part of a failure.
_LOST_TURN = 0.25
# Gemini asks for a wait in the body.
_RETRY_DELAY = re.compile(r"""retryDelay['"]: *['"](\d+(?:\.\d+)?)s""")

_NOT_TAKEN = re.compile(
    r"support|deprecated|not (allowed|permitted|enabled)|unknown|unrecognized|unexpected|cannot both|range|less than",
    re.IGNORECASE,
)


class HostedAdapter(ABC, Generic[Client]):
    """The base of the providers' adapters. When the retries are used up, the SDK's own exception propagates."""

    name: str
    _sdk: ClassVar[str]
    _key_variables: ClassVar[tuple[str, ...]]
    _base_url_variable: ClassVar[str]
    # The settings that the API has, and what it calls each.
    _settings: ClassVar[dict[str, str]] = {}

    def __init__(
        self,
        api_key: str | None = None,
        *,
        max_retries: int = 4,
        base_url: str | None = None,
        timeout: float = 60.0,
        structured_output: bool = True,
        purpose: str = "A judge",
    ) -> None:
        self._purpose = purpose
        self._api_key = api_key or next(filter(None, map(os.environ.get, self._key_variables)), None)
        self._max_retries = max_retries
        self._base_url = base_url or os.environ.get(self._base_url_variable) or None
        self._timeout = timeout
        self._structured_output = structured_output
        self._client: Client | None = None
        self._connecting = threading.Lock()
        self._limiter = rate_limiter.RateLimiter()
        # Pairs of a model and a parameter that it has turned down.
        self._unsupported: set[tuple[str, str]] = set()

    @property
    def config(self) -> dict[str, Any]:
        """The server's URL without credentials, since another server may give the same name to another model."""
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
        client, limits, limiter = self._connected(), req.limits or CallLimits(), self._limiter
        schema = req.schema if self._structured_output else None
        failures = pause = 0.0

        def attempt() -> CompletionResponse:
            nonlocal failures, pause
            successes = limiter.successes
            with limiter.turn(limits):
                try:
                    response = self._send_accepted(client, req, schema)
                except Exception as error:
                    is_limited = http_status(error) == 429 and self._is_retryable(error)
                    failures += _LOST_TURN if is_limited and limiter.successes > successes else 1
                    pause = _wait_after(error, failures)
                    if is_limited:
                        limiter.slow_down(pause)
                    raise
                limiter.succeeded()
                return response

        def gives_up(state: RetryCallState) -> bool:
            error = state.outcome and state.outcome.exception()
            return failures > self._max_retries or bool(
                error and may_be_billed(error) and not limits.can_pay_again()
            )

        return Retrying(
            retry=retry_if_exception(self._is_retryable),
            stop=gives_up,
            wait=lambda state: pause,
            sleep=lambda seconds: rate_limiter.wait(seconds, limits),
            reraise=True,
        )(attempt)

    def _send_accepted(
        self, client: Client, req: CompletionRequest, schema: dict[str, Any] | None
    ) -> CompletionResponse:
        """Sends a request without the settings that its API lacks, or that its model turns down."""
        sent = {
            name: value
            for name, value in req.settings.items()
            if name in self._settings and (req.model, name) not in self._unsupported
        }
        tools = req.tools
        if "strict_tools" not in sent:
            tools = [{key: value for key, value in each.items() if key != "strict"} for each in tools]
        started = time.perf_counter()
        try:
            reply = self._send(client, replace(req, settings=sent, tools=tools), schema)
        except Exception as error:
            named = [name for name in sent if _names(error, self._settings[name])]
            if http_status(error) not in (400, 422) or not named or dooms_every_call(error):
                raise
            self._unsupported.add((req.model, named[-1]))
            return self._send_accepted(client, req, schema)
        unsent = tuple(name for name in req.settings if name not in sent)
        return replace(completion(reply, 1000 * (time.perf_counter() - started)), unsent=unsent)

    def _own_settings(self, req: CompletionRequest) -> dict[str, Any]:
        return {self._settings[name]: value for name, value in req.settings.items() if name != "strict_tools"}

    def _is_retryable(self, error: BaseException) -> bool:
        if dooms_every_call(error):
            return False
        if (advice := _headers(error).get("x-should-retry")) in ("true", "false"):
            return advice == "true"
        return is_retryable(http_status(error)) or self._is_connection_error(error)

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
            raise InputError(
                f"{self._purpose} on {self.name} needs a key: set {' or '.join(self._key_variables)}"
            )
        # A local server needs no key, but the SDKs insist on one.
        return self._api_key or "unused"

    def _missing_sdk(self) -> MissingExtraError:
        return MissingExtraError(f"{self._purpose} on {self.name}", self.name)

    @abstractmethod
    def _connect(self, api_key: str) -> Client: ...

    @abstractmethod
    def _send(self, client: Client, req: CompletionRequest, schema: dict[str, Any] | None) -> Reply: ...

    @abstractmethod
    def _is_connection_error(self, error: BaseException) -> bool: ...


def _names(error: Exception, setting: str) -> bool:
    """Whether an error says that this setting is not taken, in either spelling: `top_p` or `topP`."""
    said = f"{error} {getattr(error, 'param', '')}"
    if setting.startswith("thinking"):  # each model has limits of its own, in words of its own
        return "thinking" in said.lower()
    if setting == "strict_tools":  # each provider has its own rules for a strict tool's schema
        return bool(re.search(r"\bstrict\b|schema for function|schema is too complex", said, re.IGNORECASE))
    return bool(
        re.search(rf"\b{setting.replace('_', '_?')}\b", said, re.IGNORECASE) and _NOT_TAKEN.search(said)
    )


def completion(reply: Reply, latency_ms: float) -> CompletionResponse:
    if failure := reply.failure:
        # An error without a code is a gateway's: the model behind it broke off.
        raise BadReplyError(str(failure), failure.status or 502)
    text, finish_reason = ("", "refusal") if reply.refused else (reply.text or "", reply.finish_reason)
    usage, refusal = reply.usage, reply.text if reply.refused else None
    return CompletionResponse(
        text, usage.input, usage.output, finish_reason, usage.cached, reply.tool_calls, refusal, latency_ms
    )


def _headers(error: BaseException) -> Mapping[str, str]:
    return getattr(getattr(error, "response", None), "headers", None) or {}


def _wait_after(error: Exception, failures: float) -> float:
    """What the server asked for, or else a wait that doubles."""
    in_body = _RETRY_DELAY.search(str(error))
    asked = float(in_body[1]) if in_body else retry_after(_headers(error))
    return _BACKOFF.jittered(failures) if asked is None else min(asked, _BACKOFF.longest)
