"""From the bytes of an export to its conversations. Formats are told apart by shape, entry by entry."""

import io
from collections import Counter
from typing import Any

from verdict.adapters.importers.chats.chatgpt import read_chatgpt
from verdict.adapters.importers.chats.claude_ai import read_claude_ai
from verdict.adapters.importers.chats.cowork import read_cowork
from verdict.adapters.importers.chats.openai_messages import read_openai_messages
from verdict.adapters.importers.files import InputFile
from verdict.adapters.importers.json_lines import ENCODING_REMEDY
from verdict.adapters.values import mapping, objects
from verdict.domain.errors import InputError
from verdict.domain.inspection.chats import ChatExport, ChatFormat
from verdict.domain.records import Skip

_READERS = {
    ChatFormat.CHATGPT: ("mapping", dict, read_chatgpt),
    ChatFormat.CLAUDE_AI: ("chat_messages", list, read_claude_ai),
    ChatFormat.OPENAI_JSONL: ("messages", list, read_openai_messages),
    ChatFormat.COWORK: ("records", list, read_cowork),
}
_WANTED = (
    "Give conversations.json from a ChatGPT or Claude.ai export, a Claude Code transcript, "
    "or OpenAI-style messages as JSON or JSON Lines."
)


def read_chat_export(data: bytes, wanted: ChatFormat | None = None) -> ChatExport:
    if data.startswith(b"PK\x03\x04"):
        raise InputError("This is a ZIP archive. Unpack it, and give the conversations.json inside.")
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


def _parse(data: bytes) -> tuple[list[Any], int, str | None]:
    """The top-level values, the number of broken lines, and what is wrong if there are any."""
    try:
        items = list(InputFile(lambda: io.BytesIO(data), limit=len(data)).json_values())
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
    """Where the values are single messages or records, they are together one entry."""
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
