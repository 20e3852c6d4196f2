"""A span's tools, response format, settings and prompt version, under each dialect's names."""

from typing import Any

from verdict.adapters.providers.settings import NAMES, version_tag
from verdict.adapters.values import Fields, decoded, first, get, listed, mapping, nested, parsed

_PREFIXES = ("ai.settings.", "ai.prompt.", "llm.chat.", "llm.", "gen_ai.request.")
_SETTINGS = {prefix + name: name for prefix in _PREFIXES for name in NAMES} | {
    f"gen_ai.request.{name}": name for name in ("temperature", "max_tokens")
}
_TOOLS = ("gen_ai.tool.definitions", "mlflow.chat.tools", "tool_definitions")
_FORMATS = ("ai.schema", "gen_ai.request.structured_output_schema")
# Each pair is a prompt's name and its version.
_VERSIONS = (
    ("langfuse.observation.prompt.name", "langfuse.observation.prompt.version"),
    ("gen_ai.prompt.name", "gen_ai.prompt.version"),
    ("prompt.id", "llm.prompt_template.version"),
    ("traceloop.prompt.key", "traceloop.prompt.version"),
    ("langsmith.metadata.lc_hub_repo", "langsmith.metadata.lc_hub_commit_hash"),
)


def settings_in(attributes: Fields) -> dict[str, Any]:
    """A span's settings, under the names that a request would give them."""
    whole = first(attributes, "llm.invocation_parameters", "langfuse.observation.model.parameters")
    given = ((name, value) for name, value in attributes.items() if name in _SETTINGS and value is not None)
    settings = mapping(whole) | {_SETTINGS[name]: value for name, value in given}
    if tools := settings.get("tools") or _tools(attributes):
        settings["tools"] = tools
    if schema := first(attributes, *_FORMATS):
        settings.setdefault("response_format", schema)
    return settings


def version_in(attributes: Fields) -> dict[str, str]:
    tags = (version_tag(attributes.get(name), attributes.get(version)) for name, version in _VERSIONS)
    return next(filter(None, tags), {})


def _tools(attributes: Fields) -> list[Any]:
    if tools := listed(parsed(first(attributes, *_TOOLS))):
        return tools
    if "llm.tools.0.tool.json_schema" in attributes:
        return [get(get(each, "tool"), "json_schema") for each in listed(nested(attributes, "llm.tools."))]
    if "llm.request.functions.0.name" not in attributes:
        return []
    return [
        {
            key: decoded(value) if key in ("parameters", "input_schema") else value
            for key, value in mapping(each).items()
        }
        for each in listed(nested(attributes, "llm.request.functions."))
    ]
