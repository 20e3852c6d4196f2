"""Recognises a provider's reply object, and reads those of the APIs that are not captured."""

from typing import Any

from verdict.adapters.providers.anthropic import Messages
from verdict.adapters.providers.bedrock import Converse
from verdict.adapters.providers.google import GenerateContent
from verdict.adapters.providers.openai import Chat, Responses
from verdict.adapters.providers.translator import Reply, Translator
from verdict.adapters.values import Fields, first, get, listed, mapping, objects, text


class Bedrock(Converse):
    """Reads a Bedrock reply, including what `InvokeModel` gives for Nova, Llama and Titan."""

    def read(self, body: Any) -> None:
        body = body | next(iter(objects(body.get("results"))), {})
        super().read(body)
        self.finish_reason = text(first(body, "stopReason", "stop_reason", "completionReason"))
        self._say(first(body, "generation", "outputText"))


class Ollama(Chat):
    """Reads a reply of Ollama's own chat and generate APIs."""

    provider = "ollama"

    def read(self, body: Any) -> None:
        reason = body.get("done_reason")
        choice = {"message": body.get("message"), "text": body.get("response"), "finish_reason": reason}
        super().read({"model": body.get("model"), "choices": [choice], "usage": body})


def read_provider_reply(value: Any) -> Reply | None:
    """Reads a reply given as a dict, JSON text or SDK object. None for anything else, such as a model's own JSON."""
    body = mapping(value)
    api = _api_of(body)
    return read_reply_as(api, body) if api else None


def read_reply_as(api: type[Translator], body: Any) -> Reply:
    """Reads a whole reply of a known API."""
    translator = api()
    translator.read(body)
    return translator.reply()


def _api_of(body: Fields) -> type[Translator] | None:
    choice, candidate, result = (
        mapping(next(iter(listed(body.get(name))), None)) for name in ("choices", "candidates", "results")
    )
    kind = body.get("object")
    if (
        kind in ("chat.completion", "text_completion")
        or "finish_reason" in choice
        or mapping(first(choice, "message", "delta")).keys() & {"role", "content", "tool_calls"}
        or ("text" in choice and ("index" in choice or "usage" in body))
    ):
        return Chat
    if kind == "response":
        return Responses
    if body.get("type") == "message" and "stop_reason" in body and isinstance(body.get("content"), list):
        return Messages
    if (
        get(candidate.get("content"), "parts")
        or first(candidate, "finish_reason", "finishReason")
        or first(mapping(first(body, "prompt_feedback", "promptFeedback")), "block_reason", "blockReason")
    ):
        return GenerateContent
    if (
        isinstance(get(get(body.get("output"), "message"), "content"), list)
        or {"generation", "generation_token_count"} <= body.keys()
        or {"outputText", "completionReason"} <= result.keys()
    ):
        return Bedrock
    return Ollama if {"model", "done"} <= body.keys() and body.keys() & {"response", "message"} else None
