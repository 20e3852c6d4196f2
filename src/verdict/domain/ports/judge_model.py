from typing import Any, Protocol

from msgspec import Struct


class CompletionRequest(Struct, frozen=True):
    """`schema` is the JSON Schema of the reply, for a provider that can enforce one."""

    model: str
    messages: list[dict[str, str]]
    temperature: float = 0.0
    max_tokens: int = 1024
    schema: dict[str, Any] | None = None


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
