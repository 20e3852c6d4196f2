"""A transcript in Claude Code's format, which Cowork also writes."""

from verdict.adapters.importers.histories.claude_code import ClaudeCodeReader
from verdict.adapters.values import Json
from verdict.domain.histories.transcript import Prompt, Response, Step
from verdict.domain.inspection.chats import Conversation, Message
from verdict.domain.times import from_micros

_UNDATED = from_micros(0)


def read_cowork(entry: Json) -> Conversation:
    """Subagents are left out, unless the file is a subagent's own."""
    reader = ClaudeCodeReader("", _UNDATED, excerpt=lambda text: "")
    reader.read(entry["records"])
    steps = next((each.steps for each in reader.finish([]).transcripts if each.steps), [])
    return Conversation([message for step in steps if step.counted and (message := _visible(step))])


def _visible(step: Step) -> Message | None:
    at = None if step.at == _UNDATED else step.at
    if isinstance(step, Response):
        return Message(False, step.text or "", tuple(call.name for call in step.tool_calls), at, step.model)
    return Message(True, step.text, at=at) if isinstance(step, Prompt) else None
