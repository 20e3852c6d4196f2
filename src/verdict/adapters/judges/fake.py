"""A stand-in that calls nothing. Its results are labelled wherever they are shown."""

import json
from collections.abc import Callable

from verdict.domain.judgment import FAKE_PROVIDER
from verdict.domain.ports.judge_model import CompletionRequest, CompletionResponse


class FakeProvider:
    """Replies with a fixed text, or with what a function makes of the request."""

    name = FAKE_PROVIDER

    def __init__(self, response: str | Callable[[CompletionRequest], str] = "OK") -> None:
        self._response = response

    def complete(self, req: CompletionRequest) -> CompletionResponse:
        text = self._response if isinstance(self._response, str) else self._response(req)
        return CompletionResponse(text, input_tokens=0, output_tokens=0, finish_reason="stop")


def pass_everything(req: CompletionRequest) -> str:
    entry = {"reasoning": "The fake judge passes everything without reading it.", "verdict": "PASS"}
    return json.dumps(dict.fromkeys(req.schema["required"] if req.schema else (), entry))
