"""What runs, turns and tools share: being opened and closed once, and sending their events to the store."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, Self

from msgspec.structs import replace

from verdict.domain.errors import InputError
from verdict.domain.runs.model import AgentEvent, AgentRun, AgentRunBundle, AgentTurn, SourceSession
from verdict.domain.traces.context import USER
from verdict.domain.traces.model import AGENT_RUN_TAG, AGENT_VERSION_TAG, Trace
from verdict.entrypoints.sdk.recorder import Recorder

AGENT: "ContextVar[BlockScope | None]" = ContextVar("verdict.agent", default=None)


class EvidenceStream:
    """Sends one run's evidence to the store, in pieces that each make sense alone.

    `run` is the run's latest state. The stream is `broken` once any piece was dropped.
    """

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
        """Copies the values that are not None, so that the application's later changes cannot reach them."""
        given = {name: value for name, value in attributes.items() if value is not None}
        return self._recorder.rules.redactor.event_value(given) if self.sampled else {}

    def send(self, piece: AgentRunBundle) -> None:
        if self.sampled:
            self._recorder.record(piece, on_lost=self.mark_broken)

    async def asend(self, piece: AgentRunBundle) -> None:
        if self.sampled:
            await self._recorder.arecord(piece, on_lost=self.mark_broken)

    def mark_broken(self) -> None:
        self.broken = True


class Block(ABC):
    """A run, turn or tool: opened once, by `with` or `async with`, and closed with a status."""

    _kind: str
    _stream: EvidenceStream
    _entered = False
    _exited = False

    @abstractmethod
    def _open(self) -> AgentRunBundle: ...

    @abstractmethod
    def _close(self, error: BaseException | None) -> AgentRunBundle: ...

    def __enter__(self) -> Self:
        opening = self._enter()
        try:
            self._stream.send(opening)
        except BaseException as error:  # interrupted while waiting, and nobody will call __exit__
            self._stream.send(self._exit(error))
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._stream.send(self._exit(error))

    async def __aenter__(self) -> Self:
        opening = self._enter()
        try:
            await self._stream.asend(opening)
        except BaseException as error:
            self._stream.send(self._exit(error))
            raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, GeneratorExit):  # a coroutine that is being closed may not wait
            self._stream.send(self._exit(error))
        else:
            await self._stream.asend(self._exit(error))

    @property
    def _is_open(self) -> bool:
        return self._entered and not self._exited

    def _require_open(self) -> None:
        if not self._is_open:
            raise RuntimeError(f"This {self._kind} is not open. Use it inside its `with` block")

    def _enter(self) -> AgentRunBundle:
        if self._entered:
            raise RuntimeError(f"This {self._kind} was already opened. Make a new one")
        opening = self._open()
        self._entered = True
        return opening

    def _exit(self, error: BaseException | None) -> AgentRunBundle:
        self._exited = True
        return self._close(error)


class BlockScope(Block):
    """A run or a turn, which owns the provider calls that start inside it."""

    _outer: "BlockScope | None" = None
    # The ID of the outermost turn around it, or its own if it is that turn.
    request_id: str | None = None

    @property
    def sampled(self) -> bool:
        return self._stream.sampled

    @property
    def session_id(self) -> str | None:
        return self._stream.run.session_id

    def _evidence(self, trace: Trace) -> AgentRunBundle | None:
        """What to store with a call that has ended, if anything. Any thread may ask, even after the scope."""
        return None

    def _enter(self) -> AgentRunBundle:
        opening = super()._enter()
        self._outer = next(open_scopes(), None)
        self.request_id = (self._outer and self._outer.request_id) or self.request_id
        AGENT.set(self)
        return opening

    def _exit(self, error: BaseException | None) -> AgentRunBundle:
        closing = super()._exit(error)
        # A generator's block may end in another task, or after blocks that began later.
        if AGENT.get() is self:
            AGENT.set(next(open_scopes(), None))
        return closing


def open_scopes() -> Iterator[BlockScope]:
    """The runs and turns around the current code, innermost first."""
    scope = AGENT.get()
    while scope:
        if scope._is_open:
            yield scope
        scope = scope._outer


def checked_name(field: str, name: str) -> str:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"{field} must be text that is not empty")
    return name
