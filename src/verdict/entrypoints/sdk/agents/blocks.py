"""The life of a run, turn or tool: opened once, by `with` or `async with`, and closed with a status."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Self

from verdict.domain.agent_run import AgentRunBundle
from verdict.domain.errors import InputError
from verdict.domain.trace import Trace
from verdict.entrypoints.sdk.agents.stream import EvidenceStream

AGENT: "ContextVar[Scope | None]" = ContextVar("verdict.agent", default=None)


class Block(ABC):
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


class Scope(Block):
    """A run or a turn. The provider calls that start inside it are its own."""

    _outer: "Scope | None" = None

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
        AGENT.set(self)
        return opening

    def _exit(self, error: BaseException | None) -> AgentRunBundle:
        closing = super()._exit(error)
        # A generator's block may end in another task, or after blocks that began later.
        if AGENT.get() is self:
            AGENT.set(next(open_scopes(), None))
        return closing


def open_scopes() -> Iterator[Scope]:
    """Those around the current code, innermost first."""
    scope = AGENT.get()
    while scope:
        if scope._is_open:
            yield scope
        scope = scope._outer


def checked_name(field: str, name: str) -> str:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"{field} must be text that is not empty")
    return name
