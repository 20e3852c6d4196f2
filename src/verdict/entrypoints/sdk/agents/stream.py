"""One run's evidence on its way to the store, in pieces that each make sense alone."""

import itertools
from typing import Any

from msgspec.structs import replace

from verdict.domain.agent_run import (
    AgentEvent,
    AgentRun,
    AgentRunBundle,
    AgentTurn,
    SourceSession,
)
from verdict.domain.call_context import USER
from verdict.domain.trace import AGENT_RUN_TAG, AGENT_VERSION_TAG
from verdict.entrypoints.sdk.recorder import Recorder


class EvidenceStream:
    """`run` is the run's latest state. The stream is `broken` once any piece was dropped."""

    def __init__(self, recorder: Recorder, run: AgentRun, sampled: bool) -> None:
        self.run = run
        self.sampled = sampled
        self.broken = False
        self.tags = {AGENT_RUN_TAG: run.run_id}
        if run.agent_version:
            self.tags[AGENT_VERSION_TAG] = run.agent_version
        self._recorder = recorder
        self._session = SourceSession(run.source_session_id, run.tenant_id)
        self._sequence = itertools.count()

    @property
    def keeps_content(self) -> bool:
        return self._recorder.settings.capture_content

    def current_user(self) -> str | None:
        user = USER.get()
        return user and self._recorder.user_hash(user)

    def piece(self, turn: AgentTurn | None = None, *events: AgentEvent) -> AgentRunBundle:
        numbered = (
            replace(event, producer_id=self.run.instance_id, producer_sequence=next(self._sequence))
            for event in events
        )
        return AgentRunBundle(self._session, self.run, (turn,) if turn else (), tuple(numbered))

    def copy(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """Without those that are None, and safe from what the application does to its objects later."""
        given = {name: value for name, value in attributes.items() if value is not None}
        return self._recorder.redactor.event_value(given) if self.sampled else {}

    def send(self, piece: AgentRunBundle) -> None:
        if self.sampled:
            self._recorder.record(piece, on_lost=self.mark_broken)

    async def asend(self, piece: AgentRunBundle) -> None:
        if self.sampled:
            await self._recorder.arecord(piece, on_lost=self.mark_broken)

    def mark_broken(self) -> None:
        self.broken = True
