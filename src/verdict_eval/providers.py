"""The adapters through which a judge calls each provider."""

from verdict.adapters.judges.providers import AnthropicAdapter, FakeProvider, GoogleAdapter, OpenAIAdapter
from verdict.domain.ports.judge import CompletionRequest, CompletionResponse, LLMProvider

__all__ = [
    "AnthropicAdapter",
    "CompletionRequest",
    "CompletionResponse",
    "FakeProvider",
    "GoogleAdapter",
    "LLMProvider",
    "OpenAIAdapter",
]
