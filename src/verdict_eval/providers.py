from verdict.adapters.judges.anthropic import AnthropicAdapter
from verdict.adapters.judges.fake import FakeProvider
from verdict.adapters.judges.google import GoogleAdapter
from verdict.adapters.judges.openai import OpenAIAdapter
from verdict.domain.ports.judge_model import CompletionRequest, CompletionResponse, LLMProvider

__all__ = [
    "AnthropicAdapter",
    "CompletionRequest",
    "CompletionResponse",
    "FakeProvider",
    "GoogleAdapter",
    "LLMProvider",
    "OpenAIAdapter",
]
