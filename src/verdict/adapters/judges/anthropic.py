from typing import TYPE_CHECKING, Any

from verdict.adapters.judges.hosted import HostedAdapter, split_system
from verdict.adapters.providers.anthropic import Messages
from verdict.adapters.providers.replies import read_reply_as
from verdict.adapters.providers.translator import Reply
from verdict.domain.ports.judge_model import CompletionRequest

if TYPE_CHECKING:
    from anthropic import Anthropic


class AnthropicAdapter(HostedAdapter["Anthropic"]):
    """The Messages API takes no temperature, so none is sent."""

    name = "anthropic"
    _sdk = "anthropic"
    _key_variables = ("ANTHROPIC_API_KEY",)
    _base_url_variable = "ANTHROPIC_BASE_URL"

    def _connect(self, api_key: str) -> "Anthropic":
        from anthropic import Anthropic

        return Anthropic(api_key=api_key, base_url=self._base_url, timeout=self._timeout, max_retries=0)

    def _send(self, client: "Anthropic", req: CompletionRequest, schema: dict[str, Any] | None) -> Reply:
        system, conversation = split_system(req)
        options: dict[str, Any] = {"messages": conversation}
        if system:
            options["system"] = system
        if schema:
            options["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        reply = client.messages.create(model=req.model, max_tokens=req.max_tokens, **options)
        return read_reply_as(Messages, reply)

    def _is_connection_error(self, error: BaseException) -> bool:
        from anthropic import APIConnectionError

        return isinstance(error, APIConnectionError)
