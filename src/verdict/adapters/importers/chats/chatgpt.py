"""An entry of ChatGPT's conversations.json."""

import re

from verdict.adapters.importers.chats.branches import active_path
from verdict.adapters.values import Json, as_text, mapping, moment, objects, texts_in
from verdict.domain.inspection.chats import Conversation, Message

# Brackets without a dagger are ordinary punctuation in Chinese and Japanese.
_CITATION = re.compile("【[^【】†]*†[^【】]*】|【oaicite:\\d+】|\ue200[^\ue200\ue201]*\ue201|[\ue200-\ue206]")


def read_chatgpt(entry: Json) -> Conversation:
    nodes = {key: node for key, node in entry["mapping"].items() if isinstance(node, dict)}
    messages = {key: mapping(node.get("message")) for key, node in nodes.items()}
    path = active_path(
        {key: as_text(node.get("parent")) for key, node in nodes.items()},
        as_text(entry.get("current_node")),
        lambda key: moment(messages[key].get("create_time")),
    )
    default_model = as_text(entry.get("default_model_slug")) or None
    return Conversation(
        [message for key in path if (message := _visible(messages[key], default_model))],
        moment(entry.get("create_time")),
        sum(_role(messages[key]) not in ("", "system") for key in messages.keys() - path),
    )


def _visible(message: Json, default_model: str | None) -> Message | None:
    role, recipient = _role(message), as_text(message.get("recipient"))
    content, metadata = mapping(message.get("content")), mapping(message.get("metadata"))
    if role == "assistant" and recipient not in ("", "all"):
        return Message(from_user=False, tools=(recipient,))
    if (
        role not in ("user", "assistant")
        or content.get("content_type", "text") not in ("text", "multimodal_text")
        or metadata.get("is_visually_hidden_from_conversation") is True
    ):
        return None
    text, at = "\n".join(texts_in(content.get("parts"))).strip(), moment(message.get("create_time"))
    if role == "user":
        attached = objects(content.get("parts")) or metadata.get("attachments")
        return Message(True, text, at=at) if text or attached else None
    model = as_text(metadata.get("model_slug")) or default_model
    return Message(False, _CITATION.sub("", text).strip(), at=at, model=model)


def _role(message: Json) -> str:
    return as_text(mapping(message.get("author")).get("role"))
