"""From the bytes of an export to its conversations. Formats are told apart by shape, entry by entry."""

import io
import json
from collections import Counter
from typing import Any

from verdict.adapters.importers.chats.chatgpt import read_chatgpt
from verdict.adapters.importers.chats.claude_ai import read_claude_ai
from verdict.adapters.importers.chats.cowork import read_cowork
from verdict.adapters.importers.chats.openai_messages import read_openai_messages
from verdict.adapters.importers.json_lines import json_objects
from verdict.adapters.importers.loose import as_object, as_objects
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
        whole = json.loads(data)
    except (ValueError, RecursionError) as error:
        lines = list(json_objects(io.BytesIO(data), len(data)))
        values = [line[1] for line in lines if not isinstance(line, Skip)]
        broken = len(lines) - len(values)
        if any(isinstance(line, Skip) and line.reason == "invalid_encoding" for line in lines):
            return values, broken, "It is not UTF-8 text: save it as UTF-8."
        return values, broken, _fault(error) if broken or not lines else None
    listed = as_object(whole).get("conversations", whole)
    return (listed if isinstance(listed, list) else [whole]), 0, None


def _fault(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        where = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
        return f"It is neither JSON nor JSON Lines ({where})." if error.doc.strip() else "It is empty."
    return "It is nested too deeply, or holds a number that is too long."


def _gathered(values: list[Any]) -> list[Any]:
    """Where the values are single messages or records, they are together one entry."""
    loose = [each for each in as_objects(values) if not _shape(each)]
    if any(each.get("type") in ("user", "assistant") and as_object(each.get("message")) for each in loose):
        return [{"records": loose}, *filter(_shape, values)]
    messages = [each for each in loose if "role" in each]
    others = [each for each in values if _shape(each) or "role" not in as_object(each)]
    return [{"messages": messages}, *others] if messages else values


def _shape(entry: Any) -> ChatFormat | None:
    fields = as_object(entry)
    return next(
        (shape for shape, (key, kind, _) in _READERS.items() if isinstance(fields.get(key), kind)), None
    )
