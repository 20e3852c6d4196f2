"""A run: one piece of an agent's work, from start to end."""

import hashlib
import itertools
import json
import os
from typing import Any

from msgspec.structs import replace

from verdict.domain.errors import InputError
from verdict.domain.runs.model import SDK_SOURCE, AgentRun, AgentRunBundle, exit_status
from verdict.domain.traces.context import SESSION
from verdict.domain.values import checked_id, new_id, stable_id, utc_now
from verdict.entrypoints.sdk.agents.blocks import BlockScope, EvidenceStream, checked_name, open_scopes
from verdict.entrypoints.sdk.agents.turn import Timeline, Turn
from verdict.entrypoints.sdk.recorder import get_recorder, installed_recorder

# With the process ID, this tells apart every process that ever wrote to a store.
_INTERPRETER = new_id()


class Run(BlockScope):
    """One piece of an agent's work, as `agent_run` returns it."""

    _kind = "agent run"

    def __init__(self, stream: EvidenceStream) -> None:
        self._stream = stream
        self._turn_numbers = itertools.count()
        self._latest_turn: Timeline | None = None

    @property
    def run_id(self) -> str:
        return self._stream.run.run_id

    @property
    def tenant_id(self) -> str:
        return self._stream.run.tenant_id

    def turn(self, *, user_input: str) -> Turn:
        """Opens a turn: one request and its response. Turns may run side by side in tasks or threads, but not nest."""
        self._require_open()
        return Turn(self._stream, user_input, self._begin_turn)

    def record_business_outcome(self, name: str, value: Any, *, source: str = "application") -> None:
        """Records an outcome on the latest turn, even if that has ended."""
        self._require_open()
        if self._latest_turn is None:
            raise RuntimeError("An outcome belongs to a turn, and this run has had none")
        self._stream.send(self._latest_turn.outcome(checked_name("name", name), value, source))

    def _begin_turn(self, request: str) -> Timeline:
        self._require_open()
        if any(isinstance(scope, Turn) and scope._stream is self._stream for scope in open_scopes()):
            raise RuntimeError("Turns cannot be nested. For a subagent, open another agent_run")
        timeline = self._latest_turn = Timeline(self._stream, next(self._turn_numbers), request)
        return timeline

    def _open(self) -> AgentRunBundle:
        stream = self._stream
        run = replace(stream.run, started_at=utc_now(), session_id=stream.run.session_id or SESSION.get())
        if parent := next((scope._stream for scope in open_scopes()), None):
            stream.sampled = parent.sampled
            run = replace(
                run,
                session_id=stream.run.session_id or parent.run.session_id or run.session_id,
                parent_run_id=run.parent_run_id or parent.run.run_id,
            )
        stream.run, stream.sampled = run, stream.sampled and get_recorder() is not None
        return stream.piece()

    def _close(self, error: BaseException | None) -> AgentRunBundle:
        stream = self._stream
        stream.run = replace(stream.run, status=exit_status(error), ended_at=utc_now())
        return self._latest_turn.note_loss() if stream.broken and self._latest_turn else stream.piece()


def agent_run(
    *,
    name: str,
    version: str = "",
    session_id: str | None = None,
    external_id: str | None = None,
    parent_run_id: str | None = None,
    configuration: Any = None,
) -> Run:
    """Records an agent's work, with `with` or `async with`. Inside another run it becomes that run's child.

    `external_id` gives the same `run_id` every time. Only a digest of `configuration` is kept.
    """
    if (recorder := installed_recorder()) is None:
        raise RuntimeError("Call verdict.init() before verdict.agent_run()")
    if not isinstance(version, str):
        raise InputError("version must be text")
    settings = recorder.settings
    source_id = stable_id(SDK_SOURCE, settings.tenant_id, settings.service_name, settings.environment)
    run = AgentRun(
        run_id=stable_id(source_id, name, external_id) if external_id else new_id(),
        source_session_id=source_id,
        tenant_id=settings.tenant_id,
        started_at=utc_now(),
        agent_name=checked_name("name", name),
        agent_version=version,
        configuration_fingerprint=None if configuration is None else _digest(configuration),
        session_id=checked_id("session_id", session_id) if session_id else None,
        parent_run_id=checked_id("parent_run_id", parent_run_id) if parent_run_id else None,
        service_name=settings.service_name,
        environment=settings.environment,
        instance_id=stable_id(_INTERPRETER, os.getpid()),
    )
    return Run(EvidenceStream(recorder, run, recorder.draw_sample()))


def _digest(configuration: Any) -> str:
    try:
        text = json.dumps(configuration, sort_keys=True, default=repr)
    except (TypeError, ValueError, RecursionError):  # keys of mixed types, or a cycle
        text = ascii(configuration)
    return hashlib.sha256(text.encode()).hexdigest()
