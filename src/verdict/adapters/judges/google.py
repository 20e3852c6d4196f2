from typing import TYPE_CHECKING, Any

from verdict.adapters.judges.hosted import HostedAdapter, split_system
from verdict.adapters.providers.google import GenerateContent
from verdict.adapters.providers.replies import read_reply_as
from verdict.adapters.providers.translator import Reply
from verdict.domain.ports.judge_model import CompletionRequest

if TYPE_CHECKING:
    from google.genai import Client


class GoogleAdapter(HostedAdapter["Client"]):
    name = "google"
    _sdk = "google.genai"
    _key_variables = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    _base_url_variable = "GOOGLE_GEMINI_BASE_URL"

    def _connect(self, api_key: str) -> "Client":
        from google.genai import Client, types

        http = types.HttpOptions(base_url=self._base_url, timeout=round(self._timeout * 1000))
        return Client(api_key=api_key, http_options=http)

    def _send(self, client: "Client", req: CompletionRequest, schema: dict[str, Any] | None) -> Reply:
        from google.genai import types

        system, conversation = split_system(req)
        contents: Any = [
            {"role": "model" if each["role"] == "assistant" else "user", "parts": [{"text": each["content"]}]}
            for each in conversation
        ]
        config = types.GenerateContentConfig(
            system_instruction=system or None,
            temperature=req.temperature,
            max_output_tokens=req.max_tokens,
            response_mime_type="application/json" if schema else None,
            response_json_schema=schema,
            # Either would make several billed requests of one.
            automatic_continuation=False,
            automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
        )
        reply = client.models.generate_content(model=req.model, contents=contents, config=config)
        return read_reply_as(GenerateContent, reply)

    def _is_connection_error(self, error: BaseException) -> bool:
        from httpx2 import TransportError

        return isinstance(error, TransportError)
