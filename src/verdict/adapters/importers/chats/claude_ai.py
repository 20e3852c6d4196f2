"""An entry of Claude.ai's conversations.json, or one conversation as browser extensions save it."""

import re

from verdict.adapters.importers.chats.branches import active_path
from verdict.adapters.values import Json, as_text, moment, objects, texts_in
from verdict.domain.inspection.chats import Conversation, Message

# Older answers hold their reasoning inline, and wrap what they made in a tag.
_MARKUP = re.compile(r"<antThinking>.*?(?:</antThinking>|\Z)|</?antArtifact\b[^<>]*>", re.DOTALL)


def read_claude_ai(entry: Json) -> Conversation:
    everything = path = objects(entry["chat_messages"])
    if any(message.get("parent_message_uuid") for message in everything):
        by_id = {uuid: message for message in everything if (uuid := as_text(message.get("uuid")))}
        uuids = active_path(
            {uuid: as_text(message.get("parent_message_uuid")) for uuid, message in by_id.items()},
            as_text(entry.get("current_leaf_message_uuid")),
            lambda uuid: moment(by_id[uuid].get("created_at")),
        )
        path = [by_id[uuid] for uuid in uuids]
    model = as_text(entry.get("model")) or None
    return Conversation(
        [message for each in path if (message := _visible(each, model))],
        moment(entry.get("created_at")),
        len(everything) - len(path),
    )


def _visible(message: Json, model: str | None) -> Message | None:
    blocks = objects(message.get("content"))
    said = [block for block in blocks if block.get("type") == "text"] if blocks else message.get("text")
    text, at = "\n\n".join(texts_in(said)).strip(), moment(message.get("created_at"))
    if message.get("sender") == "human":
        attached = any(message.get(name) for name in ("attachments", "files", "files_v2"))
        pictured = any(block.get("type") in ("image", "document") for block in blocks)
        return Message(True, text, at=at) if text or attached or pictured else None
    if message.get("sender") != "assistant":
        return None
    tools = tuple(as_text(block.get("name")) for block in blocks if block.get("type") == "tool_use")
    return Message(False, _MARKUP.sub("", text).strip(), tools, at, model)
