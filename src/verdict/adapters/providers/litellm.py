"""LiteLLM's replies, which have OpenAI's shape whichever provider gave them."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from verdict.adapters.providers import openai
from verdict.adapters.providers.translator import user_messages
from verdict.adapters.providers.usage import UNKNOWN, inclusive_usage
from verdict.adapters.values import get
from verdict.domain.traces.model import Operation

# Where LiteLLM's name for a provider is not the one that genai-prices uses.
PROVIDER_NAMES = {
    "azure_ai": "azure",
    "bedrock": "aws",
    "cohere_chat": "cohere",
    "fireworks_ai": "fireworks",
    "gemini": "google",
    "moonshot": "moonshotai",
    "ollama_chat": "ollama",
    "together_ai": "together",
    "vertex_ai": "google",
    "vertex_ai_beta": "google",
    "voyage": "voyageai",
    "xai": "x-ai",
}


class Completion(openai.Chat):
    """Reads a LiteLLM completion and its reply."""

    provider = "litellm"

    def read(self, body: Any) -> None:
        super().read(body)
        self.usage = self.usage.known()  # LiteLLM fills in zeros

    def count_reported(self, chunks: Iterable[Any]) -> None:
        """Takes a stream's usage from the provider's chunks, since what the caller gets may be an estimate."""
        usage = UNKNOWN
        for chunk in chunks:
            if counts := get(chunk, "usage"):
                latest = inclusive_usage(counts).known().completed_by(usage)
                # Counts are cumulative, and a smaller one only means that the chunk left some out.
                usage = replace(latest, input=max(latest.input or 0, usage.input or 0) or None)
        usage = replace(usage, tier=usage.tier or self.usage.tier)
        # Until the reply is finished, the output count is a placeholder.
        self.usage = usage if self.finish_reason else replace(usage, output=None, reasoning=None)


class Embedding(Completion):
    """Reads a LiteLLM embedding request and its reply."""

    operation = Operation.EMBEDDINGS
    content_fields = ("input",)

    def messages(self, content: Mapping[str, Any]) -> list[Any]:
        return user_messages(content.get("input"))

    def read(self, body: Any) -> None:
        super().read(body)
        self.usage = replace(self.usage, output=None)
