"""A list of OpenAI-style messages. They have no times and no branches."""

from verdict.adapters.values import Json, as_text, mapping, objects
from verdict.domain.inspection.chats import Conversation, Message
from verdict.domain.messages import message_text

_ATTACHMENTS = ("image_url", "input_audio", "file", "input_image", "input_file", "image")


def read_openai_messages(entry: Json) -> Conversation:
    model = as_text(entry.get("model")) or None
    return Conversation(
        [message for each in objects(entry["messages"]) if (message := _visible(each, model))]
    )


def _visible(message: Json, model: str | None) -> Message | None:
    text, parts = message_text(message).strip(), objects(message.get("content"))
    role = as_text(message.get("role")).strip().lower()
    if role == "user":
        return (
            Message(True, text) if text or any(part.get("type") in _ATTACHMENTS for part in parts) else None
        )
    if role != "assistant":
        return None
    refusals = (as_text(holder.get("refusal")) for holder in (message, *parts))
    functions = [mapping(call.get("function")) for call in objects(message.get("tool_calls"))]
    functions += objects([message.get("function_call")])
    tools = tuple(as_text(function.get("name")) for function in functions)
    return Message(False, "\n".join(filter(None, (text, *refusals))).strip(), tools, model=model)
