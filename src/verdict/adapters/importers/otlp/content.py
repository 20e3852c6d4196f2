"""Finding a call's request and reply in a span, wherever its dialect keeps them."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from verdict.adapters.importers.messages import tool_call
from verdict.adapters.importers.otlp.spans import OtlpEvent
from verdict.adapters.importers.payloads import Request, read_reply, read_request, reply_of
from verdict.adapters.providers.translator import Reply
from verdict.adapters.providers.usage import provider_usage
from verdict.adapters.values import Fields, first, listed, mapping, nested, objects, parsed

ROLES_BY_EVENT = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
CHOICE_EVENT = "gen_ai.choice"

RAW_INPUTS = ("input.value", "langfuse.observation.input", "mlflow.spanInputs")
RAW_OUTPUTS = ("output.value", "langfuse.observation.output", "mlflow.spanOutputs")

_BLOCKS = {
    *("text", "toolUse", "toolResult", "reasoningContent", "citationsContent", "guardContent"),
    *("image", "document", "video", "cachePoint"),
}


def request_of(attributes: Fields, events: list[OtlpEvent]) -> Request:
    raw = read_request(_raw(attributes, "input", *RAW_INPUTS, "gen_ai.prompt"))
    system = attributes.get("gen_ai.system_instructions")
    messages = read_request(next(filter(None, _input_messages(attributes, events)), None), system).messages
    # Past the limit on attributes, indexed messages are lost, and the raw request is not.
    is_fuller = raw.settings or len(raw.messages or ()) > 1
    if not messages or (is_fuller and len(raw.messages or ()) > len(messages)):
        return raw
    return Request(messages, raw.settings)


def reply_in(attributes: Fields, events: list[OtlpEvent]) -> Reply:
    """A span's reply. The raw response gives the details, and the text too if the dialect's attributes have none."""
    raw = read_reply(_raw(attributes, "output", *RAW_OUTPUTS, "gen_ai.completion"))
    chunks = [each for each in events if each.name.startswith("mlflow.chunk.item.")]
    if raw.model is None and chunks:
        # MLflow 2 keeps only the text of a stream, and its usage in the last chunk.
        last = mapping(chunks[-1].attributes.get("mlflow.chunk.value"))
        raw = replace(raw, usage=provider_usage(last.get("usage")))
    said = Reply()
    for each in _replies(attributes, events):
        if each.text or each.tool_calls:
            said = each
            break
        said = said if said.is_recorded else each
    if not (said.text or said.tool_calls) and (not said.is_recorded or (raw.model and raw.is_recorded)):
        return raw
    finish_reason = said.finish_reason or raw.finish_reason
    refused = said.refused or raw.refused
    return replace(
        raw, text=said.text, tool_calls=said.tool_calls, finish_reason=finish_reason, refused=refused
    )


def event_message(name: str, body: Fields) -> dict[str, Any]:
    """A message of the older convention, which has one event or log record for each."""
    return {"role": ROLES_BY_EVENT[name], "tool_call_id": body.get("id"), **_with_blocks(body)}


def event_choice(body: Fields) -> Reply:
    said = body.get("message")
    # Strands writes the content where the message should be.
    is_content = isinstance(said, str | list) and mapping(said).keys().isdisjoint(
        ("role", "content", "tool_calls")
    )
    message = _with_blocks({"content": said} if is_content else mapping(said) or body)
    is_chosen = body.get("index") in (None, 0, "0")
    choice = {"role": "assistant", "finish_reason": body.get("finish_reason"), **message}
    return reply_of([choice] if is_chosen else [])


def _with_blocks(message: Fields) -> Fields:
    """Decodes Bedrock's content blocks, which are written as JSON because an event's attributes cannot nest."""
    blocks = listed(message.get("content"))
    are_blocks = all(isinstance(each, dict) and each and each.keys() <= _BLOCKS for each in blocks)
    return {**message, "content": blocks} if blocks and are_blocks else message


def _raw(attributes: Fields, side: str, *names: str) -> Any:
    value = first(attributes, *names)
    is_json = attributes.get(f"{side}.mime_type") == "application/json" and isinstance(value, str)
    # JSON that a length limit cut short is not what anybody said.
    is_cut = is_json and value.startswith(("{", "[")) and not value.rstrip().endswith(("}", "]"))
    return None if is_cut else value


def _input_messages(attributes: Fields, events: list[OtlpEvent]) -> Iterator[Any]:
    yield listed(first(attributes, "gen_ai.input.messages", "ai.prompt.messages"))
    yield [_inference_message(each) for each in objects(nested(attributes, "llm.input_messages."))]
    yield objects(nested(attributes, "gen_ai.prompt."))
    yield [event_message(name, body) for name, body in _events(attributes, events) if name in ROLES_BY_EVENT]
    yield _in_events(events, "gen_ai.input.messages", "gen_ai.prompt")
    embeddings = objects(nested(attributes, "embedding.embeddings."))
    yield [mapping(each.get("embedding")).get("text") for each in embeddings]
    yield listed(attributes.get("llm.prompts")) or [
        parsed(each) for each in listed(attributes.get("ai.values"))
    ]


def _replies(attributes: Fields, events: list[OtlpEvent]) -> Iterator[Reply]:
    yield reply_of(listed(attributes.get("gen_ai.output.messages")))
    yield reply_of([_inference_message(each) for each in objects(nested(attributes, "llm.output_messages."))])
    yield reply_of(objects(nested(attributes, "gen_ai.completion.")))
    said = attributes.get("ai.response.text", attributes.get("ai.response.object"))
    calls = tuple(map(tool_call, objects(attributes.get("ai.response.toolCalls"))))
    yield Reply(said if isinstance(said, str) else None, calls)
    yield from (event_choice(body) for name, body in _events(attributes, events) if name == CHOICE_EVENT)
    yield read_reply(_in_events(events, "gen_ai.output.messages", "gen_ai.completion"))


def _inference_message(item: Fields) -> dict[str, Any]:
    message = mapping(item.get("message"))
    parts = [each.get("message_content") or {} for each in objects(message.get("contents"))]
    content = message.get("content")
    if parts and not content:
        content = [part for part in objects(parts) if part.get("type") != "tool_use"]
    name = message.get("function_call_name")
    older = {"name": name, "arguments": message.get("function_call_arguments_json")} if name else None
    return {"role": "", **message, "content": content, "function_call": older}


def _events(attributes: Fields, events: list[OtlpEvent]) -> Iterator[tuple[str, Fields]]:
    """Message events of a span, or of the attribute in which early Pydantic AI listed them."""
    for event in events:
        yield event.name, mapping(event.attributes.get("gen_ai.event.content")) or event.attributes
    for body in objects(attributes.get("events")):
        yield str(body.get("event.name")), body


def _in_events(events: list[OtlpEvent], *names: str) -> Any:
    return next(filter(None, (first(event.attributes, *names) for event in events)), None)
