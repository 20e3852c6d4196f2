"""A recorded call, in whichever provider's shapes it was stored, as a request that any adapter can send."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from verdict.adapters.importers.messages import read_message
from verdict.adapters.values import Json, first, get, listed, mapping, objects, text
from verdict.domain.ports.judge import CompletionRequest
from verdict.domain.traces.model import HELD_CONTEXT_TAG, Operation, Trace
from verdict.domain.values import json_text

MAX_REQUEST_BYTES = 1_000_000

_OMITTED_MEDIA = re.compile(rb"<OMITTED:(image|audio|video|file)>")
_CUT = re.compile(rb"<OMITTED:(oversize|bounded)>")
_MEDIA_TYPE = re.compile(r"image|audio|video|file|document|blob|uri|media|screenshot")
_MEDIA_KEYS = (
    "image_url",
    "image",
    "document",
    "video",
    "inline_data",
    "inlineData",
    "file_data",
    "fileData",
)
_ROLES = {"developer": "system", "system": "system", "assistant": "assistant"}
_CALL_ID = re.compile(r"[\w-]{1,40}", re.ASCII)
# Each setting under the name that Chat Completions gives it, then under others'.
_SETTINGS = {
    "top_p": ("topP",),
    "stop": ("stop_sequences", "stopSequences"),
    "tool_choice": ("function_call", "tool_config"),
}
_NAMES = {other: name for name, others in _SETTINGS.items() for other in others}
# They change how many answers come or what comes with them, and not the first answer.
_IGNORED = ("n", "candidate_count", "logprobs", "top_logprobs", "response_logprobs", "response_mime_type")
_CHOICES = {"any": "required", "validated": "auto", "auto": "auto", "none": "none", "required": "required"}


class _LeftOutError(Exception):
    """Its argument is a key of LEFT_OUT."""


def recorded_request(call: Trace) -> CompletionRequest | str:
    """The call's request, without a model or a token limit. Or else why it cannot be sent again."""
    raw = call.raw_messages or ([call.prompt_redacted] if (call.prompt_redacted or "").strip() else [])
    whole = msgspec.json.encode((raw, call.tool_definitions, call.response_format))
    if call.operation is Operation.EMBEDDINGS:
        return "not_chat"
    if _OMITTED_MEDIA.search(whole) or any(map(_has_media, raw)):
        return "image"
    if len(whole) > MAX_REQUEST_BYTES or _CUT.search(whole):
        return "too_long"
    if HELD_CONTEXT_TAG in call.tags:
        return "incomplete"
    try:
        messages = _messages(raw)
        tools = [tool for each in call.tool_definitions or () for tool in _tools(mapping(each))]
    except _LeftOutError as error:
        return str(error)
    return CompletionRequest(
        "", messages, None, tools=tools, response_format=_format(call), settings=_settings(call, tools)
    )


def _has_media(piece: Any) -> bool:
    if not isinstance(piece, dict):
        return False
    if _MEDIA_TYPE.search(str(piece.get("type") or "")) or first(piece, *_MEDIA_KEYS, "images"):
        return True
    inner = (piece.get(name) for name in ("content", "parts", "output"))
    return any(_has_media(part) for parts in inner if isinstance(parts, list) for part in parts)


def _messages(raw: list[Any]) -> list[Json]:
    """Every tool call gets an ID that all providers take, and every result the ID of its call."""
    messages: list[Json] = []
    waiting: list[tuple[str | None, str]] = []
    used: set[str] = set()
    for value in raw:
        for message in _stored(value):
            if message["role"] == "tool":
                if not waiting:
                    raise _LeftOutError("incomplete")
                answered = next(
                    (each for each in waiting if each[0] == message.get("tool_call_id")), waiting[0]
                )
                waiting.remove(answered)
                messages.append(
                    {"role": "tool", "content": message["content"] or "", "tool_call_id": answered[1]}
                )
                continue
            for call in (calls := message.get("tool_calls", [])):
                own = call["id"]
                call["id"] = (
                    own if _CALL_ID.fullmatch(own or "") and own not in used else f"call{len(used):05}"
                )
                used.add(call["id"])
                call["function"]["arguments"] = json_text(call["function"]["arguments"] or {})
                waiting.append((own, call["id"]))
            role = "assistant" if calls else _ROLES.get(message["role"], "user")
            if calls and messages and messages[-1]["role"] == "assistant":
                # The Responses API lists each call of one turn as an item of its own.
                messages[-1].setdefault("tool_calls", []).extend(calls)
            else:
                messages.append(
                    {"role": role, "content": message["content"]} | ({"tool_calls": calls} if calls else {})
                )
    if all(each["role"] == "system" for each in messages):
        raise _LeftOutError("no_content")
    if waiting:
        raise _LeftOutError("incomplete")
    return messages


def _stored(value: Any) -> list[Json]:
    if get(value, "type") == "item_reference":
        raise _LeftOutError("incomplete")
    if any(each.get("type") == "server_tool_use" for each in objects(get(value, "content"))):
        raise _LeftOutError("hosted_tool")
    message = read_message(value, "user")
    if message.role == "tool" and not message.tool_results:
        return [{"role": "tool", "content": message.text, "tool_call_id": message.tool_call_id}]
    return message.stored()


def _tools(tool: Json) -> Iterator[Json]:
    if declared := first(tool, "function_declarations", "functionDeclarations"):
        if sum(each is not None for each in tool.values()) > 1:
            raise _LeftOutError("hosted_tool")
        for each in objects(declared):
            yield from _tools(each)
    elif "cachePoint" not in tool:
        function = mapping(first(tool, "function", "toolSpec")) or tool
        if tool.get("type") not in (None, "function", "custom") or not text(function.get("name")):
            raise _LeftOutError("hosted_tool")
        schema = mapping(
            first(function, "parameters", "input_schema", "parameters_json_schema", "parametersJsonSchema")
            or get(function.get("inputSchema"), "json")
            or function.get("inputSchema")
        )
        kept = {name: function[name] for name in ("name", "description", "strict") if function.get(name)}
        yield kept | ({"parameters": _json_schema(schema)} if schema else {})


def _format(call: Trace) -> Json | None:
    given = mapping(call.response_format)
    described = mapping(given.get("json_schema")) or given
    schema = mapping(described.get("schema") or get(get(given.get("structure"), "jsonSchema"), "schema"))
    if not schema and given.get("type") not in ("text", "json_object", "json_schema"):
        schema = given
    if schema:
        shape = {"name": text(described.get("name")) or "reply", "schema": _json_schema(schema)}
        return {
            "type": "json_schema",
            "json_schema": shape | ({"strict": True} if described.get("strict") else {}),
        }
    mime_type = get(call.model_settings, "response_mime_type")
    return (
        {"type": "json_object"}
        if given.get("type") == "json_object" or mime_type == "application/json"
        else None
    )


def _json_schema(schema: Any) -> Any:
    """Google's own schemas write types in capitals, and some keywords in other ways."""
    if not isinstance(schema, dict) or not str(schema.get("type", "ANY" * ("any_of" in schema))).isupper():
        return schema
    plain: Json = {re.sub(r"_(.)", lambda found: found[1].upper(), key): each for key, each in schema.items()}
    plain.pop("propertyOrdering", None)
    if kind := text(plain.get("type")):
        plain["type"] = [kind.lower(), "null"] if plain.pop("nullable", False) else kind.lower()
    if "properties" in plain:
        plain["properties"] = {
            name: _json_schema(each) for name, each in mapping(plain["properties"]).items()
        }
    if "anyOf" in plain:
        plain["anyOf"] = list(map(_json_schema, listed(plain["anyOf"])))
    return plain | ({"items": _json_schema(plain["items"])} if "items" in plain else {})


def _settings(call: Trace, tools: list[Json]) -> Json:
    """A setting that only its own provider has keeps its name, so that the others can say that they left it out."""
    given = mapping(call.model_settings)
    settings = {"temperature": call.temperature} | {
        _NAMES.get(name, name): value for name, value in given.items() if name not in _IGNORED
    }
    for holder, key, name in (
        ("reasoning", "effort", "reasoning_effort"),
        ("text", "verbosity", "verbosity"),
        ("output_config", "effort", "effort"),
    ):
        if value := get(settings.pop(holder, None), key):
            settings[name] = value
    if isinstance(stop := settings.get("stop"), str):
        settings["stop"] = [stop]
    for name in settings.keys() & {"thinking", "thinking_config"}:
        settings[name] = mapping(settings[name]) or None
    # Only Vertex takes a rule's `method`.
    settings["safety_settings"] = [
        {name: rule.get(name) for name in ("category", "threshold")}
        for rule in objects(settings.get("safety_settings"))
    ] or None
    settings["strict_tools"] = any("strict" in each for each in tools) or None
    choice = settings.pop("tool_choice", None)
    if get(choice, "disable_parallel_tool_use"):
        settings["parallel_tool_calls"] = False
    if tools:
        settings["tool_choice"] = _tool_choice(choice)
    else:
        settings.pop("parallel_tool_calls", None)
    return {name: value for name, value in settings.items() if value is not None}


def _tool_choice(choice: Any) -> Any:
    fields = mapping(choice)
    fields = (
        mapping(first(fields, "function_calling_config", "functionCallingConfig", "toolChoice")) or fields
    )
    allowed = listed(first(fields, "allowed_function_names", "allowedFunctionNames"))
    name = get(first(fields, "function", "tool") or fields, "name") or (
        allowed[0] if len(allowed) == 1 else None
    )
    if name:
        return {"type": "function", "function": {"name": name}}
    mode = first(fields, "mode", "type") or next(iter(fields), choice)
    return _CHOICES.get(str(mode).lower()) if mode else None
