"""A list of OpenAI-style messages. They have no times and no branches."""

from verdict.adapters.importers.loose import Json, as_object, as_objects, as_text
from verdict.domain.inspection.chats import Conversation, Message
from verdict.domain.messages import message_text

_ATTACHMENTS = ("image_url", "input_audio", "file", "input_image", "input_file", "image")


def read_openai_messages(entry: Json) -> Conversation:
    model = as_text(entry.get("model")) or None
    return Conversation(
        [message for each in as_objects(entry["messages"]) if (message := _visible(each, model))]
    )


def _visible(message: Json, model: str | None) -> Message | None:
    text, parts = message_text(message).strip(), as_objects(message.get("content"))
    role = as_text(message.get("role")).strip().lower()
    if role == "user":
        return (
            Message(True, text) if text or any(part.get("type") in _ATTACHMENTS for part in parts) else None
        )
    if role != "assistant":
        return None
    refusals = (as_text(holder.get("refusal")) for holder in (message, *parts))
    functions = [as_object(call.get("function")) for call in as_objects(message.get("tool_calls"))]
    functions += as_objects([message.get("function_call")])
    tools = tuple(as_text(function.get("name")) for function in functions)
    return Message(False, "\n".join(filter(None, (text, *refusals))).strip(), tools, model=model)
