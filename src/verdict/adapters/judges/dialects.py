"""A request in the shapes of Chat Completions, rewritten for Anthropic's and Google's APIs."""

import json
from collections.abc import Callable
from itertools import groupby
from typing import Any

from verdict.adapters.values import Json, decoded, get, mapping
from verdict.domain.ports.judge import CompletionRequest
from verdict.domain.replay.routes import system_prompt

_NO_PARAMETERS = {"type": "object", "properties": {}}
_JSON_ONLY = "Reply with one JSON object and nothing else."
# Gemini 3 wants its own signature on each earlier tool call, and takes this for calls made elsewhere.
_FOREIGN_SIGNATURE = b"skip_thought_signature_validator"


def for_anthropic(req: CompletionRequest, schema: Json | None) -> Json:
    """The arguments of `messages.create` that hold content."""

    def blocks(message: Json) -> list[Json]:
        if message["role"] == "tool":
            return [
                {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}
            ]
        said = [{"type": "text", "text": message["content"]}] if message["content"] else []
        return said + [
            {
                "type": "tool_use",
                "id": call["id"],
                "name": call["function"]["name"],
                "input": _arguments(call),
            }
            for call in message.get("tool_calls", ())
        ]

    def content(parts: list[Json]) -> Any:
        return parts[0]["text"] if len(parts) == 1 and "text" in parts[0] else parts

    options: Json = {
        "messages": [{"role": role, "content": content(parts)} for role, parts in _turns(req, blocks)]
    }
    system, schema = system_prompt(req), schema or _anthropic_schema(_schema(req))
    if schema:
        options["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    elif req.response_format:
        # The API has no JSON mode without a schema.
        system = f"{system}\n\n{_JSON_ONLY}".lstrip()
    if effort := req.settings.get("effort"):
        options.setdefault("output_config", {})["effort"] = effort
    if system:
        options["system"] = system
    if req.tools:
        options["tools"] = list(map(_anthropic_tool, req.tools))
    if choice := req.settings.get("tool_choice"):
        name = get(get(choice, "function"), "name")
        options["tool_choice"] = {"type": "tool", "name": name} if name else {"type": _mode(choice)}
    if req.settings.get("parallel_tool_calls") is False and choice != "none":
        options.setdefault("tool_choice", {"type": "auto"})["disable_parallel_tool_use"] = True
    return options


def for_google(req: CompletionRequest, schema: Json | None) -> tuple[Any, Json]:
    """The contents, and the parts of the configuration that hold content."""
    names: dict[str, str] = {}

    def parts(message: Json) -> list[Json]:
        if message["role"] == "tool":
            result = decoded(message["content"])
            response = result if isinstance(result, dict) else {"result": message["content"]}
            return [{"function_response": {"name": names[message["tool_call_id"]], "response": response}}]
        said: list[Json] = [{"text": message["content"]}] if message["content"] else []
        for call in message.get("tool_calls", ()):
            name = names[call["id"]] = call["function"]["name"]
            asked = {"name": name, "args": _arguments(call)}
            said.append({"function_call": asked, "thought_signature": _FOREIGN_SIGNATURE})
        return said

    contents = [
        {"role": "model" if role == "assistant" else role, "parts": said} for role, said in _turns(req, parts)
    ]
    options: Json = {"system_instruction": system_prompt(req) or None}
    if schema or req.response_format:
        options |= {"response_mime_type": "application/json", "response_json_schema": schema or _schema(req)}
    if req.tools:
        options["tools"] = [
            {"function_declarations": [_tool(each, "parameters_json_schema") for each in req.tools]}
        ]
    if choice := req.settings.get("tool_choice"):
        name = get(get(choice, "function"), "name")
        calling = (
            {"mode": "ANY", "allowed_function_names": [name]} if name else {"mode": _mode(choice).upper()}
        )
        options["tool_config"] = {"function_calling_config": calling}
    return contents, options


def _turns(req: CompletionRequest, parts: Callable[[Json], list[Json]]) -> list[tuple[str, list[Json]]]:
    """The conversation as turns that alternate. Tools' results are the user's."""
    spoken = (each for each in req.messages if each["role"] != "system")
    turns = groupby(spoken, lambda each: "assistant" if each["role"] == "assistant" else "user")
    return [(role, [part for each in messages for part in parts(each)]) for role, messages in turns]


def _arguments(call: Json) -> Json:
    return mapping(call["function"]["arguments"])


def _tool(tool: Json, schema_key: str) -> Json:
    described = {key: tool[key] for key in ("name", "description") if key in tool}
    return described | {schema_key: tool.get("parameters") or _NO_PARAMETERS}


def _anthropic_tool(tool: Json) -> Json:
    described = _tool(tool, "input_schema")
    if not tool.get("strict"):
        return described
    return described | {"strict": True, "input_schema": _anthropic_schema(described["input_schema"])}


def _mode(choice: str) -> str:
    return "any" if choice == "required" else choice


def _schema(req: CompletionRequest) -> Json | None:
    return mapping(get(get(req.response_format, "json_schema"), "schema")) or None


def _anthropic_schema(schema: Json | None) -> Json | None:
    """Anthropic refuses open objects and keywords such as `minimum`. Its SDK moves those into descriptions."""
    from anthropic import transform_schema

    if not schema:
        return None
    if "definitions" in schema:  # the SDK knows only the newer name
        schema = json.loads(json.dumps(schema).replace('"#/definitions/', '"#/$defs/'))
        schema["$defs"] = schema.pop("definitions")
    try:
        return transform_schema(schema)
    except (ValueError, TypeError, AttributeError):  # the API will say what it cannot take
        return schema
