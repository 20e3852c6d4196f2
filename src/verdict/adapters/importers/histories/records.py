"""What all coding agents' transcripts share: their times, and the signs that tell them from other files."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from verdict.adapters.values import moment
from verdict.domain.errors import InputError

_CLAUDE_CODE_SHAPES = ({"type", "uuid", "parentUuid", "sessionId"}, {"type", "summary", "leafUuid"})
_CODEX_TYPES = ("session_meta", "response_item", "event_msg", "turn_context")
# The first line of Codex's oldest files, which have no envelope.
_BARE_CODEX_HEAD = {"id", "timestamp", "instructions"}

AGENT_PREFIX = "agent-"


class Clock:
    """Gives each record a time: its own, else that of the record before it, else the file's."""

    def __init__(self, written_at: datetime) -> None:
        self.now = written_at
        self._latest: datetime | None = None

    @property
    def latest(self) -> datetime:
        return self._latest or self.now

    def advance(self, timestamp: Any) -> None:
        if instant := moment(timestamp):
            self.now = instant
            self._latest = max(instant, self._latest or instant)


class TranscriptError(InputError):
    """A coding agent's transcript was given as an ordinary file.

    Its timestamps would let it pass for a table, but it must be read with the files beside it, since forks
    and subagents repeat one another's calls.
    """

    def __init__(self, agent: str, flag: str) -> None:
        super().__init__(
            f"it is a {agent} transcript. Import its folder with: verdict import local {flag} FOLDER"
        )


def refuse_transcript(record: Mapping[str, Any]) -> None:
    if any(shape <= record.keys() for shape in _CLAUDE_CODE_SHAPES):
        raise TranscriptError("Claude Code", "--claude-root")
    is_enveloped = record.get("type") in _CODEX_TYPES and isinstance(record.get("payload"), dict)
    if is_enveloped or record.keys() - {"git"} == _BARE_CODEX_HEAD:
        raise TranscriptError("Codex", "--codex-root")
