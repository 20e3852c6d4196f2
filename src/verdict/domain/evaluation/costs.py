"""What judging will cost, and the budget that it must stay within."""

import json
import threading
from collections.abc import Sequence
from typing import TypeVar

from msgspec import Struct

from verdict.domain.evaluation.model_defaults import may_think
from verdict.domain.ports.judge_model import CompletionRequest
from verdict.domain.trace import Trace

N = TypeVar("N", int, float)

_BYTES_PER_TOKEN = 4
_TOKENS_PER_DIMENSION = 60
_LIKELY_THINKING_TOKENS = 1000


class Estimate(Struct, frozen=True):
    """`cost_usd` is the likely cost and `most_usd` the ceiling. Both are None for a model without a price."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0
    most_usd: float | None = 0.0


def known_total(amounts: Sequence[N | None]) -> N | None:
    """Unknown if any part is."""
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known and len(known) == len(amounts) else None


def likely_call(provider: str, request: CompletionRequest, dimensions: int) -> Trace:
    thinking = _LIKELY_THINKING_TOKENS * may_think(request.model)
    output = min(request.max_tokens, dimensions * _TOKENS_PER_DIMENSION + thinking)
    return _call(provider, request, _request_bytes(request) // _BYTES_PER_TOKEN, output)


def dearest_call(provider: str, request: CompletionRequest) -> Trace:
    """No token is shorter than a byte, and no reply longer than `max_tokens`."""
    return _call(provider, request, _request_bytes(request), request.max_tokens)


class Budget:
    """A call starts only if its worst case fits beside what is spent and what is under way."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._committed = 0.0
        self._worst_overrun = 1.0
        self._lock = threading.Lock()
        self.is_tested = False

    def reserve(self, ceiling: float) -> float | None:
        """The amount that was set aside, or None if it does not fit."""
        with self._lock:
            amount = ceiling * self._worst_overrun
            if self._committed + amount > self._limit:
                return None
            self._committed += amount
            return amount

    def settle(self, reserved: float, cost: float | None) -> None:
        """A call of unknown cost keeps all that was set aside."""
        self.is_tested = True
        if cost is None:
            return
        with self._lock:
            self._committed += cost - reserved
            # A server may bill for tokens that were never sent, such as a hidden prompt.
            if cost > reserved > 0:
                self._worst_overrun *= cost / reserved


def _request_bytes(request: CompletionRequest) -> int:
    texts = (json.dumps(request.schema), *(message["content"] for message in request.messages))
    return sum(len(text.encode()) for text in texts)


def _call(provider: str, request: CompletionRequest, input_tokens: int, output_tokens: int) -> Trace:
    return Trace(
        provider=provider, request_model=request.model, input_tokens=input_tokens, output_tokens=output_tokens
    )
