import re
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from verdict.adapters.judges.hosted import HostedAdapter
from verdict.adapters.providers.openai import Chat
from verdict.adapters.providers.replies import read_reply_as
from verdict.adapters.providers.translator import Reply
from verdict.domain.evaluation.failures import BadReplyError
from verdict.domain.evaluation.model_defaults import ANSWER_TOKENS
from verdict.domain.ports.judge_model import CompletionRequest

if TYPE_CHECKING:
    from openai import OpenAI

# No tokenizer makes fewer tokens of a text than it has of these: words, or pieces of unspaced script.
_WORD = re.compile(r"[a-zA-Z0-9]{1,16}|[^\W_a-zA-Z0-9]{1,8}")
# No server's context is smaller, so a lower count has another cause, such as a prompt cache.
_SMALLEST_CONTEXT = 1000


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
            if error.param not in options.keys() & {"temperature", "max_tokens"}:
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
        return options

    def _is_connection_error(self, error: BaseException) -> bool:
        from openai import APIConnectionError

        return isinstance(error, APIConnectionError)


def _refuse_truncated(req: CompletionRequest, tokens_read: int) -> None:
    """Ollama cuts a prompt to its context size and answers as if it had read it all."""
    words = sum(len(_WORD.findall(message["content"])) for message in req.messages)
    if _SMALLEST_CONTEXT <= tokens_read < 0.9 * words:
        raise BadReplyError(
            f"The server read only {tokens_read:,} tokens of a prompt of about {words:,} words. Raise its "
            "context length: for Ollama, OLLAMA_CONTEXT_LENGTH or the model's num_ctx"
        )
