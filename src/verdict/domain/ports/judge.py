"""What Verdict needs of a model that judges, or that answers a replayed call."""

import threading
from collections.abc import Callable
from typing import Any, Protocol

from msgspec import Struct, field

from verdict.domain.traces.model import ToolCall


class CallLimits(Struct, frozen=True):
    """What a run asks of a provider that waits and retries by itself."""

    requests_per_minute: float | None = None
    # Once it is set, no further request is sent.
    stopped: threading.Event = field(default_factory=threading.Event)
    # Asked before repeating a request that may have been billed.
    can_pay_again: Callable[[], bool] = lambda: True


class CallStoppedError(Exception):
    """The run stopped while a request was waiting to be sent."""


class CompletionRequest(Struct, frozen=True):
    """A request to a model, in the shapes of OpenAI's Chat Completions. A temperature of None is not sent.

    `schema` is the JSON Schema of a judge's reply, for a provider that can enforce one. Only a replayed call has
    the fields after `limits`. Each tool is a function's `name`, `description` and `parameters`.
    """

    model: str
    messages: list[dict[str, Any]]
    temperature: float | None = 0.0
    max_tokens: int = 1024
    schema: dict[str, Any] | None = None
    limits: CallLimits | None = None
    tools: list[dict[str, Any]] = []
    response_format: dict[str, Any] | None = None
    settings: dict[str, Any] = {}


class CompletionResponse(Struct, frozen=True):
    """A model's reply. Input tokens include cached ones, and output tokens include reasoning.

    `latency_ms` leaves out waits and failed attempts. `unsent` names the settings that the model does not take.
    """

    text: str
    input_tokens: int | None = None
    output_tokens: int | None = None
    finish_reason: str | None = None
    cached_input_tokens: int | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    # The words of a refusal that the provider declared. `text` is then empty.
    refusal: str | None = None
    latency_ms: float | None = None
    unsent: tuple[str, ...] = ()


class LLMProvider(Protocol):
    """Calls a model for a judge or a replay.

    It may also have `config`, a dict of settings that change replies and so become part of the evaluator's identity,
    and `obstacle`, which says why it can make no call (such as a missing key) or is None.
    """

    @property
    def name(self) -> str: ...

    def complete(self, req: CompletionRequest) -> CompletionResponse:
        """Sends one request. It blocks, and is called from many threads at once."""
