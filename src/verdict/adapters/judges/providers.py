"""The adapter for each provider, through which judges and replays call its models."""

import json
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from msgspec.structs import replace

from verdict.adapters.judges import dialects
from verdict.adapters.judges.hosted import HostedAdapter
from verdict.adapters.providers.anthropic import Messages
from verdict.adapters.providers.google import GenerateContent
from verdict.adapters.providers.openai import Chat
from verdict.adapters.providers.replies import read_reply_as
from verdict.adapters.providers.translator import Reply
from verdict.domain.ports.judge import CompletionRequest, CompletionResponse
from verdict.domain.scores.failures import BadReplyError
from verdict.domain.scores.model import FAKE_PROVIDER
from verdict.domain.scores.planning import ANSWER_TOKENS

if TYPE_CHECKING:
    from anthropic import Anthropic
    from google.genai import Client
    from openai import OpenAI

# No tokenizer makes fewer tokens of a text than it has of these: words, or pieces of unspaced script.
_WORD = re.compile(r"[a-zA-Z0-9]{1,16}|[^\W_a-zA-Z0-9]{1,8}")
# No server's context is smaller, so a lower count has another cause, such as a prompt cache.
_SMALLEST_CONTEXT = 1000
_SAMPLING = "temperature top_p seed presence_penalty frequency_penalty"


def _same(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


class AnthropicAdapter(HostedAdapter["Anthropic"]):
    """Calls Anthropic's Messages API. Its newer models take no temperature, so a judge sends none."""

    name = "anthropic"
    _sdk = "anthropic"
    _key_variables = ("ANTHROPIC_API_KEY",)
    _base_url_variable = "ANTHROPIC_BASE_URL"
    _settings: ClassVar = _same(
        "temperature top_p top_k thinking effort tool_choice parallel_tool_calls strict_tools"
    ) | {"stop": "stop_sequences"}

    def _connect(self, api_key: str) -> "Anthropic":
        from anthropic import Anthropic

        return Anthropic(api_key=api_key, base_url=self._base_url, timeout=self._timeout, max_retries=0)

    def _send(self, client: "Anthropic", req: CompletionRequest, schema: dict[str, Any] | None) -> Reply:
        options, settings = dialects.for_anthropic(req, schema), self._own_settings(req)
        for name in "tool_choice", "parallel_tool_calls", "effort":
            settings.pop(name, None)
        # The SDK has no argument for sampling, which older models still take.
        reply = client.messages.create(
            model=req.model, max_tokens=req.max_tokens, extra_body=settings or None, **options
        )
        return read_reply_as(Messages, reply)

    def _is_connection_error(self, error: BaseException) -> bool:
        from anthropic import APIConnectionError

        return isinstance(error, APIConnectionError)


class GoogleAdapter(HostedAdapter["Client"]):
    """Calls Google's Gemini API."""

    name = "google"
    _sdk = "google.genai"
    _key_variables = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    _base_url_variable = "GOOGLE_GEMINI_BASE_URL"
    _settings: ClassVar = _same(f"{_SAMPLING} top_k thinking_config safety_settings") | {
        "stop": "stop_sequences",
        "tool_choice": "tool_config",
    }

    def _connect(self, api_key: str) -> "Client":
        from google.genai import Client, types

        http = types.HttpOptions(base_url=self._base_url, timeout=round(self._timeout * 1000))
        return Client(api_key=api_key, http_options=http)

    def _send(self, client: "Client", req: CompletionRequest, schema: dict[str, Any] | None) -> Reply:
        from google.genai import types

        contents, options = dialects.for_google(req, schema)
        options = {"temperature": req.temperature, **self._own_settings(req), **options}
        config = types.GenerateContentConfig(
            **options,
            max_output_tokens=req.max_tokens,
            # Either would make several billed requests of one.
            automatic_continuation=False,
            automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
        )
        reply = client.models.generate_content(model=req.model, contents=contents, config=config)
        return read_reply_as(GenerateContent, reply)

    def _is_connection_error(self, error: BaseException) -> bool:
        from httpx2 import TransportError

        return isinstance(error, TransportError)


class OpenAIAdapter(HostedAdapter["OpenAI"]):
    """Calls Chat Completions, at OpenAI or at any compatible server."""

    name = "openai"
    _sdk = "openai"
    _key_variables = ("OPENAI_API_KEY",)
    _base_url_variable = "OPENAI_BASE_URL"
    _settings: ClassVar = _same(
        f"{_SAMPLING} stop tool_choice parallel_tool_calls reasoning_effort verbosity logit_bias strict_tools"
    )

    def _connect(self, api_key: str) -> "OpenAI":
        from openai import OpenAI

        return OpenAI(api_key=api_key, base_url=self._base_url, timeout=self._timeout, max_retries=0)

    def _send(self, client: "OpenAI", req: CompletionRequest, schema: dict[str, Any] | None) -> Reply:
        from openai import APIStatusError

        options = self._options(req, schema)
        try:
            body = client.chat.completions.create(**options)
        except APIStatusError as error:
            if error.status_code not in (400, 422):
                raise
            # A small context, or a cap on the output, has no room for thinking.
            if req.max_tokens > ANSWER_TOKENS and re.search(rf"\b{req.max_tokens}\b", str(error)):
                return self._send(
                    client, replace(req, max_tokens=max(req.max_tokens // 2, ANSWER_TOKENS)), schema
                )
            # Reasoning models refuse a temperature, and the name for the token limit that local servers need.
            if error.param not in options.keys() & {"temperature", "max_tokens"} - req.settings.keys():
                raise
            self._unsupported |= {(req.model, error.param)}
            return self._send(client, req, schema)
        reply = read_reply_as(Chat, body)
        if not (reply.failure or getattr(body, "choices", None)):
            raise BadReplyError("The server answered with no completion. Is the base URL right?")
        if self._base_url:
            _refuse_truncated(req, reply.usage.input or 0)
        return reply

    def _options(self, req: CompletionRequest, schema: dict[str, Any] | None) -> dict[str, Any]:
        limit = "max_completion_tokens" if (req.model, "max_tokens") in self._unsupported else "max_tokens"
        options: dict[str, Any] = {"model": req.model, "messages": req.messages, limit: req.max_tokens}
        if req.temperature is not None and (req.model, "temperature") not in self._unsupported:
            options["temperature"] = req.temperature
        if schema:
            shape = {"name": "verdicts", "strict": True, "schema": schema}
            options["response_format"] = {"type": "json_schema", "json_schema": shape}
        elif req.response_format:
            options["response_format"] = req.response_format
        if req.tools:
            options["tools"] = [{"type": "function", "function": each} for each in req.tools]
        return options | self._own_settings(req)

    def _is_connection_error(self, error: BaseException) -> bool:
        from openai import APIConnectionError

        return isinstance(error, APIConnectionError)


class FakeProvider:
    """Calls nothing, and replies with a fixed text or a function of the request. Its results are labelled as fake."""

    name = FAKE_PROVIDER

    def __init__(self, response: str | Callable[[CompletionRequest], str] = "OK") -> None:
        self._response = response

    def complete(self, req: CompletionRequest) -> CompletionResponse:
        text = self._response if isinstance(self._response, str) else self._response(req)
        return CompletionResponse(text, input_tokens=0, output_tokens=0, finish_reason="stop")


def pass_everything(req: CompletionRequest) -> str:
    entry = {"reasoning": "The fake judge passes everything without reading it.", "verdict": "PASS"}
    return json.dumps(dict.fromkeys(req.schema["required"] if req.schema else (), entry))


def _refuse_truncated(req: CompletionRequest, tokens_read: int) -> None:
    """Raises if the prompt was cut short. Ollama cuts one to its context size, and answers as if it had read it all."""
    words = sum(len(_WORD.findall(message["content"] or "")) for message in req.messages)
    if _SMALLEST_CONTEXT <= tokens_read < 0.9 * words:
        raise BadReplyError(
            f"The server read only {tokens_read:,} tokens of a prompt of about {words:,} words. Raise its "
            "context length: for Ollama, OLLAMA_CONTEXT_LENGTH or the model's num_ctx"
        )
