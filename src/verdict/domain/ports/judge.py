"""What Verdict needs of a model that judges."""

import threading
from collections.abc import Callable
from typing import Any, Protocol

from msgspec import Struct, field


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
    """`schema` is the JSON Schema of the reply, for a provider that can enforce one. No temperature: send none."""

    model: str
    messages: list[dict[str, str]]
    temperature: float | None = 0.0
    max_tokens: int = 1024
    schema: dict[str, Any] | None = None
    limits: CallLimits | None = None


class CompletionResponse(Struct, frozen=True):
    """Input tokens include cached ones, and output tokens include reasoning."""

    text: str
    input_tokens: int | None = None
    output_tokens: int | None = None
    finish_reason: str | None = None
    cached_input_tokens: int | None = None


class LLMProvider(Protocol):
    """A provider may also have `config`: a dict of its settings that change replies, which joins the identity.

    And it may have `obstacle`: why it can make no call, such as a missing key, or else None.
    """

    @property
    def name(self) -> str: ...

    def complete(self, req: CompletionRequest) -> CompletionResponse:
        """Blocks, and is called from many threads at once."""
