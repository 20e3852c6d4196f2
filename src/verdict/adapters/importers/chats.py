"""Reading the chat exports of ChatGPT, Claude.ai, Cowork and OpenAI-style messages.

Formats are told apart by their shape, entry by entry.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from verdict.adapters.importers.histories.claude_code import ClaudeCodeReader
from verdict.adapters.importers.input_file import GZIP_MARK, InputFile
from verdict.adapters.importers.json_lines import ENCODING_REMEDY
from verdict.adapters.values import Json, as_text, mapping, moment, objects, texts_in
from verdict.domain.drift.chats import ChatExport, ChatFormat, ChatMessage, Conversation
from verdict.domain.errors import InputError
from verdict.domain.ingest.histories.transcript import Response, TranscriptStep, UserMessage
from verdict.domain.ingest.records import Skip
from verdict.domain.traces.messages import message_text
from verdict.domain.values import from_micros

_UNDATED = datetime.min.replace(tzinfo=UTC)

# Brackets without a dagger are ordinary punctuation in Chinese and Japanese.
_CITATION = re.compile("【[^【】†]*†[^【】]*】|【oaicite:\\d+】|\ue200[^\ue200\ue201]*\ue201|[\ue200-\ue206]")

# Older answers hold their reasoning inline, and wrap what they made in a tag.
_MARKUP = re.compile(r"<antThinking>.*?(?:</antThinking>|\Z)|</?antArtifact\b[^<>]*>", re.DOTALL)

_NO_TIME = from_micros(0)

_ATTACHMENTS = ("image_url", "input_audio", "file", "input_image", "input_file", "image")
_WANTED = (
    "Give conversations.json from a ChatGPT or Claude.ai export, a Claude Code transcript, "
    "or OpenAI-style messages as JSON or JSON Lines."
)


def _read_chatgpt(entry: Json) -> Conversation:
    nodes = {key: node for key, node in entry["mapping"].items() if isinstance(node, dict)}
    messages = {key: mapping(node.get("message")) for key, node in nodes.items()}
    path = _active_path(
        {key: as_text(node.get("parent")) for key, node in nodes.items()},
        as_text(entry.get("current_node")),
        lambda key: moment(messages[key].get("create_time")),
    )
    default_model = as_text(entry.get("default_model_slug")) or None
    return Conversation(
        [message for key in path if (message := _chatgpt_message(messages[key], default_model))],
        moment(entry.get("create_time")),
        sum(_role(messages[key]) not in ("", "system") for key in messages.keys() - path),
    )


def _read_claude_ai(entry: Json) -> Conversation:
    everything = path = objects(entry["chat_messages"])
    if any(message.get("parent_message_uuid") for message in everything):
        by_id = {uuid: message for message in everything if (uuid := as_text(message.get("uuid")))}
        uuids = _active_path(
            {uuid: as_text(message.get("parent_message_uuid")) for uuid, message in by_id.items()},
            as_text(entry.get("current_leaf_message_uuid")),
            lambda uuid: moment(by_id[uuid].get("created_at")),
        )
        path = [by_id[uuid] for uuid in uuids]
    model = as_text(entry.get("model")) or None
    return Conversation(
        [message for each in path if (message := _claude_ai_message(each, model))],
        moment(entry.get("created_at")),
        len(everything) - len(path),
    )


def _read_cowork(entry: Json) -> Conversation:
    """Reads a transcript in Claude Code's format, without subagents unless the file is a subagent's own."""
    reader = ClaudeCodeReader("", _NO_TIME, excerpt=lambda text: "")
    reader.read(objects(entry["records"]))
    steps = next((each.steps for each in reader.finish([]).transcripts if each.steps), [])
    return Conversation([message for step in steps if step.counted and (message := _cowork_message(step))])


def _read_openai_messages(entry: Json) -> Conversation:
    model = as_text(entry.get("model")) or None
    return Conversation(
        [message for each in objects(entry["messages"]) if (message := _openai_message(each, model))]
    )


_READERS = {
    ChatFormat.CHATGPT: ("mapping", dict, _read_chatgpt),
    ChatFormat.CLAUDE_AI: ("chat_messages", list, _read_claude_ai),
    ChatFormat.OPENAI_JSONL: ("messages", list, _read_openai_messages),
    ChatFormat.COWORK: ("records", list, _read_cowork),
}


def read_chat_export(data: bytes, wanted: ChatFormat | None = None) -> ChatExport:
    if data.startswith(b"PK\x03\x04"):
        raise InputError("This is a ZIP archive. Unpack it, and give the conversations.json inside.")
    if data.startswith(GZIP_MARK):
        raise InputError("This file is gzipped. Unpack it first.")
    if data[:1024].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        raise InputError("This is an HTML page. Give conversations.json from the same export.")
    values, malformed, fault = _parse(data)
    entries = _gathered(values)
    shaped = [(shape, entry) for entry in entries if (shape := _shape(entry))]
    shapes = Counter(shape for shape, _ in shaped)
    if not shapes:
        raise InputError(f"{fault or 'It holds no conversation, and may be a manifest.'} {_WANTED}")
    found = shapes.most_common(1)[0][0]
    if wanted and wanted not in shapes:
        raise InputError(f"No entry has the format {wanted}. The file looks like {found}.")
    conversations = [_READERS[shape][2](entry) for shape, entry in shaped if wanted in (None, shape)]
    export = ChatExport(wanted or found, len(entries), conversations, malformed)
    if not export.counts().conversations:
        raise InputError(f"The file has the format {export.format}, but no entry holds any text.")
    return export


def _active_path(
    parents: Mapping[str, str], leaf: str, time_of: Callable[[str], datetime | None]
) -> list[str]:
    """The messages that the user saw, in a conversation that edits and retries have made a tree.

    The path leads from the root to `leaf` or, if that is unknown, to the newest leaf. A cycle or a gap ends it.
    """
    if leaf not in parents:
        inner = set(parents.values())
        leaves = [node for node in reversed(list(parents)) if node not in inner]
        leaf = max(leaves, key=lambda node: time_of(node) or _UNDATED, default=leaf)
    path: dict[str, None] = {}
    while leaf in parents and leaf not in path:
        path[leaf] = None
        leaf = parents[leaf]
    return list(reversed(path))


def _chatgpt_message(message: Json, default_model: str | None) -> ChatMessage | None:
    role, recipient = _role(message), as_text(message.get("recipient"))
    content, metadata = mapping(message.get("content")), mapping(message.get("metadata"))
    if role == "assistant" and recipient not in ("", "all"):
        return ChatMessage(from_user=False, tools=(recipient,))
    if (
        role not in ("user", "assistant")
        or content.get("content_type", "text") not in ("text", "multimodal_text")
        or metadata.get("is_visually_hidden_from_conversation") is True
    ):
        return None
    text, at = "\n".join(texts_in(content.get("parts"))).strip(), moment(message.get("create_time"))
    if role == "user":
        attached = objects(content.get("parts")) or metadata.get("attachments")
        return ChatMessage(True, text, at=at) if text or attached else None
    model = as_text(metadata.get("model_slug")) or default_model
    return ChatMessage(False, _CITATION.sub("", text).strip(), at=at, model=model)


def _role(message: Json) -> str:
    return as_text(mapping(message.get("author")).get("role"))


def _claude_ai_message(message: Json, model: str | None) -> ChatMessage | None:
    blocks = objects(message.get("content"))
    said = [block for block in blocks if block.get("type") == "text"] if blocks else message.get("text")
    text, at = "\n\n".join(texts_in(said)).strip(), moment(message.get("created_at"))
    if message.get("sender") == "human":
        attached = any(message.get(name) for name in ("attachments", "files", "files_v2"))
        pictured = any(block.get("type") in ("image", "document") for block in blocks)
        return ChatMessage(True, text, at=at) if text or attached or pictured else None
    if message.get("sender") != "assistant":
        return None
    tools = tuple(as_text(block.get("name")) for block in blocks if block.get("type") == "tool_use")
    return ChatMessage(False, _MARKUP.sub("", text).strip(), tools, at, model)


def _cowork_message(step: TranscriptStep) -> ChatMessage | None:
    at = None if step.at == _NO_TIME else step.at
    if isinstance(step, Response):
        tools = tuple(call.name for call in step.tool_calls)
        return ChatMessage(False, step.text or "", tools, at, step.model)
    return ChatMessage(True, step.text, at=at) if isinstance(step, UserMessage) else None


def _openai_message(message: Json, model: str | None) -> ChatMessage | None:
    text, parts = message_text(message).strip(), objects(message.get("content"))
    role = as_text(message.get("role")).strip().lower()
    if role == "user":
        attached = any(part.get("type") in _ATTACHMENTS for part in parts)
        return ChatMessage(True, text) if text or attached else None
    if role != "assistant":
        return None
    refusals = (as_text(holder.get("refusal")) for holder in (message, *parts))
    functions = [mapping(call.get("function")) for call in objects(message.get("tool_calls"))]
    functions += objects([message.get("function_call")])
    tools = tuple(as_text(function.get("name")) for function in functions)
    return ChatMessage(False, "\n".join(filter(None, (text, *refusals))).strip(), tools, model=model)


def _parse(data: bytes) -> tuple[list[Any], int, str | None]:
    """The top-level values, the number of broken lines, and what is wrong if there are any."""
    try:
        items = list(InputFile(data, limit=len(data)).json_values())
    except InputError as error:
        items = [Skip("", "invalid_json", str(error))]
    values: list[Any] = []
    for _, value in (item for item in items if not isinstance(item, Skip)):
        listed = mapping(value).get("conversations", value) if len(items) == 1 else value
        values += listed if isinstance(listed, list) else [value]
    faults = [f"{item.location} {item.detail}".strip() for item in items if isinstance(item, Skip)]
    if any(ENCODING_REMEDY in fault for fault in faults):
        return values, len(faults), "It is not UTF-8 text: save it as UTF-8."
    fault = f"It cannot be read: {faults[0]}." if faults else None
    return values, len(faults), fault if items else "It is empty."


def _gathered(values: list[Any]) -> list[Any]:
    """Gathers values that are single messages or records into one entry."""
    loose = [each for each in objects(values) if not _shape(each)]
    if any(each.get("type") in ("user", "assistant") and mapping(each.get("message")) for each in loose):
        return [{"records": loose}, *filter(_shape, values)]
    messages = [each for each in loose if "role" in each]
    others = [each for each in values if _shape(each) or "role" not in mapping(each)]
    return [{"messages": messages}, *others] if messages else values


def _shape(entry: Any) -> ChatFormat | None:
    fields = mapping(entry)
    return next(
        (shape for shape, (key, kind, _) in _READERS.items() if isinstance(fields.get(key), kind)), None
    )
