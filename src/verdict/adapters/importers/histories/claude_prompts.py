"""Most of Claude Code's `user` records were not written by the user."""

import re

from verdict.adapters.values import Json, mapping, objects, texts_in

INTERRUPTION = "[Request interrupted by user"

_MACHINE_TEXT = (
    "<local-command-",
    "<bash-input>",
    "<bash-stdout>",
    "<bash-stderr>",
    "<task-notification>",
    "Stop hook feedback:",
    "[Your previous response had no visible output",
    INTERRUPTION,
)
_WRAPPER = re.compile(r"\s*<(ide_opened_file|ide_selection|system-reminder)>.*?</\1>", re.DOTALL)
_COMMAND_PART = re.compile(r"<command-(name|args)>([^<]*+(?:<(?!/?command-)[^<]*+)*+)</command-\1>")


def own_words(content: object) -> str:
    """A message's text, after what an editor or the program put in front of it."""
    text, start = "\n".join(texts_in(content)), 0
    while wrapper := _WRAPPER.match(text, start):
        start = wrapper.end()
    return text[start:].strip()


def is_prompt(record: Json, content: object, text: str) -> bool:
    kinds = [block.get("type") for block in objects(content)]
    holders = record, mapping(record.get("attachment"))
    return not (
        "tool_result" in kinds
        or any(each.get("isMeta") or each.get("isCompactSummary") for each in holders)
        or any(mapping(each.get("origin")).get("kind") not in (None, "human") for each in holders)
        or text.startswith(_MACHINE_TEXT)
    ) and (bool(text) or "image" in kinds)


def slash_command(text: str) -> str | None:
    """The command as it was typed, if the text is one."""
    if not text.startswith(("<command-name>", "<command-message>")):
        return None
    parts = dict(_COMMAND_PART.findall(text))
    return f"{parts['name']} {parts.get('args', '')}".strip() if "name" in parts else text
