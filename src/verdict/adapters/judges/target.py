"""The user's own function, as a model that a replay can call."""

import asyncio
import copy
import inspect
import time
from collections.abc import Awaitable, Callable
from typing import Any

from verdict.adapters.importers.payloads import read_reply
from verdict.adapters.judges.hosted import completion
from verdict.adapters.providers.replies import read_provider_reply
from verdict.adapters.providers.translator import Reply
from verdict.adapters.values import snapshot
from verdict.domain.ports.judge import CompletionRequest, CompletionResponse
from verdict.domain.replay.routes import TARGET_PROVIDER


class TargetProvider:
    """The function gets the messages, and returns text, a message or a provider's reply.

    A coroutine runs on `loop`, since an async client cannot be shared between loops.
    """

    name = TARGET_PROVIDER

    def __init__(self, function: Callable[[Any], object], loop: asyncio.AbstractEventLoop) -> None:
        self._function = function
        self._loop = loop

    def complete(self, req: CompletionRequest) -> CompletionResponse:
        started = time.perf_counter()
        try:
            said = self._function(copy.deepcopy(req.messages))
        except SystemExit as error:
            raise RuntimeError(repr(error)) from None
        if inspect.isawaitable(said):
            said = asyncio.run_coroutine_threadsafe(_awaited(said), self._loop).result()
        if inspect.isgenerator(said):
            said = "".join(map(str, said))
        return completion(_reply(said), 1000 * (time.perf_counter() - started))


async def _awaited(pending: Awaitable[object]) -> object:
    return await pending


def _reply(said: object) -> Reply:
    if isinstance(said, str):
        return Reply(said)
    if reply := read_provider_reply(said):
        return reply
    plain = snapshot(said)
    if plain is None or isinstance(plain, str):
        raise TypeError(
            f"The target returned {type(said).__name__}, not text, a message or a provider's reply"
        )
    return read_reply(plain)
