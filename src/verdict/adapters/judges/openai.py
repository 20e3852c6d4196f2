from typing import TYPE_CHECKING, Any

from verdict.adapters.judges.hosted import HostedAdapter
from verdict.domain.errors import VerdictError
from verdict.domain.ports.judge_model import CompletionRequest, CompletionResponse

if TYPE_CHECKING:
    from openai import OpenAI


class OpenAIAdapter(HostedAdapter["OpenAI"]):
    """Chat Completions, at OpenAI or at any server that speaks it."""

    name = "openai"
    _sdk = "openai"
    _key_variables = ("OPENAI_API_KEY",)
    _base_url_variable = "OPENAI_BASE_URL"

    # Pairs of a model and a parameter that it has turned down.
    _unsupported: frozenset[tuple[str, str]] = frozenset()

    def _connect(self, api_key: str) -> "OpenAI":
        from openai import OpenAI

        return OpenAI(api_key=api_key, base_url=self._base_url, timeout=self._timeout, max_retries=0)

    def _send(
        self, client: "OpenAI", req: CompletionRequest, schema: dict[str, Any] | None
    ) -> CompletionResponse:
        from openai import BadRequestError

        options = self._options(req, schema)
        try:
            reply = client.chat.completions.create(**options)
        except BadRequestError as error:
            # Reasoning models refuse a temperature, and the name for the token limit that local servers need.
            if error.param not in options.keys() & {"temperature", "max_tokens"}:
                raise
            self._unsupported |= {(req.model, error.param)}
            return self._send(client, req, schema)
        if not getattr(reply, "choices", None):
            raise VerdictError("The server answered with no completion. Is the base URL right?")
        choice, usage = reply.choices[0], reply.usage
        text, finish_reason = choice.message.content or "", choice.finish_reason
        if choice.message.refusal:
            text, finish_reason = "", "refusal"
        if not usage:
            return CompletionResponse(text, finish_reason=finish_reason)
        cached = usage.prompt_tokens_details.cached_tokens if usage.prompt_tokens_details else None
        return CompletionResponse(text, usage.prompt_tokens, usage.completion_tokens, finish_reason, cached)

    def _options(self, req: CompletionRequest, schema: dict[str, Any] | None) -> dict[str, Any]:
        limit = "max_completion_tokens" if (req.model, "max_tokens") in self._unsupported else "max_tokens"
        options: dict[str, Any] = {"model": req.model, "messages": req.messages, limit: req.max_tokens}
        if (req.model, "temperature") not in self._unsupported:
            options["temperature"] = req.temperature
        if schema:
            shape = {"name": "verdicts", "strict": True, "schema": schema}
            options["response_format"] = {"type": "json_schema", "json_schema": shape}
        return options

    def _is_connection_error(self, error: Exception) -> bool:
        from openai import APIConnectionError

        return isinstance(error, APIConnectionError)
