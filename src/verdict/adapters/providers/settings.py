"""What a request holds beside its messages, under any provider's names: tools, a response format and settings."""

from collections.abc import Mapping
from typing import Any

from verdict.adapters.values import get, identifier, parsed, snapshot
from verdict.domain.traces.model import HELD_CONTEXT_TAG, PROMPT_VERSION_TAG

_TOOLS = ("tools", "functions")
_FORMATS = ("response_format", "output_format", "response_json_schema", "response_schema")
_HELD = ("previous_response_id", "conversation", "cached_content", "cachedContent")
# Objects that hold the format beside settings, such as OpenAI's `text` and Anthropic's `output_config`.
_WITH_FORMAT = {"text": "format", "output_config": "format", "outputConfig": "textFormat"}
# These say nothing of what was asked, so they are kept even without content.
_PLAIN = frozenset(
    """top_p top_k min_p seed n candidate_count frequency_penalty presence_penalty repetition_penalty logprobs
    top_logprobs response_logprobs parallel_tool_calls max_tool_calls reasoning reasoning_effort thinking
    thinking_config verbosity tool_choice function_call tool_config truncation response_mime_type topP""".split()  # noqa: SIM905
)
_SETTINGS = _PLAIN | {
    *("stop", "stop_sequences", "stopSequences", "logit_bias", "safety_settings", "web_search_options"),
    *("additionalModelRequestFields", *_WITH_FORMAT),
}
# As Google's REST API and JavaScript libraries write them.
_CAMEL_CASE = {
    name.split("_")[0] + "".join(map(str.title, name.split("_")[1:])): name
    for name in (*_SETTINGS, *_FORMATS)
    if "_" in name and name != "output_config"
}
NAMES = frozenset({*_TOOLS, *_FORMATS, *_SETTINGS, *_CAMEL_CASE, *_HELD})


def settings_of(request: Mapping[str, Any], with_content: bool = True) -> dict[str, Any]:
    """A trace's `tool_definitions`, `response_format` and `model_settings`, as copies. Iterators are left unread."""
    given = {
        _CAMEL_CASE.get(name, name): snapshot(value) if name == "stop" else _plain(value)
        for name, value in request.items()
        # The SDKs' markers for an argument that was left out are false.
        if name in NAMES and (value or isinstance(value, int | float))
    }
    if not given:
        return {}
    # Bedrock keeps its tools beside the choice of one.
    tools = _taken(given, "tool_config", "tools") or next(filter(None, map(given.get, _TOOLS)), None)
    formats = [*map(given.get, _FORMATS), *(_taken(given, *place) for place in _WITH_FORMAT.items())]
    kept = _SETTINGS if with_content else _PLAIN
    settings = {
        name: value
        for name, value in sorted(given.items())
        if name in kept and value not in (None, {}, []) and (name != "text" or isinstance(value, dict))
    }
    if not with_content:
        return {"model_settings": settings or None}
    return {
        "tool_definitions": [parsed(each) for each in tools] if isinstance(tools, list) else None,
        "response_format": next(filter(None, formats), None),
        "model_settings": settings or None,
    }


def version_tag(name: object, version: object) -> dict[str, str]:
    """The tag for a prompt that a vendor's registry names. A name without a version says nothing of its edits."""
    named, numbered = identifier(name), identifier(version)
    return {PROMPT_VERSION_TAG: f"{named}@{numbered}" if named else numbered} if numbered else {}


def request_tags(request: Mapping[str, Any]) -> dict[str, str]:
    """The tags for a request that names a prompt, or earlier messages, that its provider has stored."""
    prompt = request.get("prompt")
    if isinstance(prompt, Mapping) and (name := identifier(get(prompt, "id"))):
        return version_tag(name, get(prompt, "version") or "latest") | {HELD_CONTEXT_TAG: "prompt"}
    return next(({HELD_CONTEXT_TAG: name} for name in _HELD if request.get(name)), {})


def _taken(given: dict[str, Any], holder: str, key: str) -> Any:
    return given[holder].pop(key, None) if isinstance(given.get(holder), dict) else None


def _plain(value: Any) -> Any:
    """A copy as plain values. Google and LiteLLM take functions as tools, and Pydantic classes as formats."""
    if isinstance(value, list | tuple):
        return [_plain(each) if callable(each) else snapshot(each) for each in value]
    if isinstance(value, type) and hasattr(value, "model_json_schema"):
        try:
            return value.model_json_schema()
        except Exception:  # The provider's SDK reports it to the caller.
            return value.__name__
    if callable(value):
        return {"name": getattr(value, "__name__", type(value).__name__), "description": value.__doc__}
    return snapshot(parsed(value))
