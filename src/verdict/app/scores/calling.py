"""Calling a judge on many cases at once, within a budget and a rate limit."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from verdict.app.scores.judge import Assessment, BaseJudge
from verdict.domain.errors import InputError
from verdict.domain.ports.judge import CallLimits, CallStoppedError
from verdict.domain.ports.prices import Prices
from verdict.domain.scores.failures import dooms_every_call, may_be_billed, rejects_this_request
from verdict.domain.scores.judging import Case
from verdict.domain.scores.planning import (
    Budget,
    Estimate,
    RunLimits,
    RunStatus,
    dearest_call,
    known_total,
    likely_call,
)
from verdict.domain.values import amount

_FAILURES_IN_A_ROW = 20

CallJob = tuple[str, Case]
Deliver = Callable[[list[Assessment]], Awaitable[None]]


class Stop(Struct, frozen=True):
    """Why a run ends."""

    status: RunStatus
    reason: str


def estimate(judge: BaseJudge, prices: Prices, groups: Sequence[tuple[Sequence[Case], int]]) -> Estimate:
    """Estimates calls, tokens and cost. Each group is a sample of cases, and how many cases it represents."""
    dimensions = len(judge._scored(None))
    calls = [
        (total / len(cases), likely_call(provider, request, dimensions), dearest_call(provider, request))
        for cases, total in groups
        for case in cases
        for provider, request in judge._requests(case)
    ]
    if not calls:
        return Estimate()
    costs = [(weight, prices.cost_usd(likely), prices.cost_usd(dearest)) for weight, likely, dearest in calls]
    return Estimate(
        calls=round(sum(weight for weight, _, _ in calls)),
        input_tokens=round(sum(weight * (likely.input_tokens or 0) for weight, likely, _ in calls)),
        output_tokens=round(sum(weight * (likely.output_tokens or 0) for weight, likely, _ in calls)),
        cost_usd=known_total([cost and weight * cost for weight, cost, _ in costs]),
        most_usd=known_total([cost and weight * cost for weight, _, cost in costs]),
    )


class Caller:
    """Makes one run's judge calls on a pool of threads. Once `stop` is set, it starts no more."""

    def __init__(self, judge: BaseJudge, prices: Prices, limits: RunLimits) -> None:
        self.stop: Stop | None = None
        self._judge = judge
        self._prices = prices
        self._limits = limits
        self._budget = None if limits.max_cost is None else Budget(limits.max_cost)
        self._under_way: dict[asyncio.Future[Assessment], float] = {}
        self._undelivered: list[Assessment] = []
        self._stopped = threading.Event()
        self._failures_in_a_row = 0
        self.has_succeeded = False

    async def call_all(self, jobs: AsyncIterator[CallJob], deliver: Deliver) -> None:
        """Judges every case and delivers results as they come. What is paid for is delivered even if cancelled."""
        threads = ThreadPoolExecutor(self._limits.concurrency, thread_name_prefix="verdict-judge")
        loop = asyncio.get_running_loop()
        try:
            async for trace_id, case in jobs:
                reserved = await self._make_room(case, deliver)
                if reserved is None:
                    break
                self._under_way[loop.run_in_executor(threads, self._assess, case, trace_id)] = reserved
            await self._drain(deliver)
        except asyncio.CancelledError:
            self._stopped.set()
            await self._drain(deliver)
            raise
        finally:
            threads.shutdown(wait=False)
            for abandoned in self._under_way:
                self._stopped.set()
                abandoned.cancel()

    async def call_in_order(
        self, cases: Sequence[Case], deliver: Deliver | None = None
    ) -> list[Assessment | None]:
        """Judges cases that are not stored traces. A result is None if the run stopped before it."""
        results: dict[str, Assessment] = {}

        async def jobs() -> AsyncIterator[CallJob]:
            for number, case in enumerate(cases):
                yield str(number), case

        async def keep(assessments: list[Assessment]) -> None:
            if deliver:
                await deliver(assessments)
            results.update((each.judgment.trace_id, each) for each in assessments)

        await self.call_all(jobs(), keep)
        return [results.get(str(number)) for number in range(len(cases))]

    async def _make_room(self, case: Case, deliver: Deliver) -> float | None:
        """Waits until a call may start. Returns the money reserved for it, or None if the run must stop."""
        while not self.stop:
            # With a budget, one call goes first to show what calls really cost.
            width = 1 if self._budget and not self._budget.is_tested else self._limits.concurrency
            if self._undelivered or len(self._under_way) >= width:
                await self._collect(deliver)
            elif (reserved := self._reserve(case)) is not None:
                return reserved
            elif self._under_way:
                await self._collect(deliver)
            else:
                budget, most = amount(self._limits.max_cost or 0, "usd"), amount(self._ceiling(case), "usd")
                reason = (
                    f"One more call could pass the budget of {budget}: at its token limit it costs {most}"
                )
                self.stop = Stop(RunStatus.BUDGET_REACHED, reason)
        return None

    def _reserve(self, case: Case) -> float | None:
        return self._budget.reserve(self._ceiling(case)) if self._budget else 0.0

    def _ceiling(self, case: Case) -> float:
        ceilings = [self._prices.cost_usd(dearest_call(*request)) for request in self._judge._requests(case)]
        if (ceiling := known_total(ceilings)) is None:
            raise InputError(
                "The judge's model has no known price, so a budget cannot be kept. "
                "Give its --input-price and --output-price"
            )
        return ceiling

    def _assess(self, case: Case, trace_id: str) -> Assessment:
        limits = CallLimits(
            self._limits.requests_per_minute, self._stopped, lambda: self._reserve(case) is not None
        )
        assessment = self._judge._assess(case, trace_id, limits)
        calls = [replace(call, cost_usd=self._prices.cost_usd(call)) for call in assessment.calls]
        cost = known_total([call.cost_usd for call in calls if not call.error])
        return replace(assessment, calls=calls, judgment=replace(assessment.judgment, cost_usd=cost))

    async def _drain(self, deliver: Deliver) -> None:
        while self._under_way or self._undelivered:
            await self._collect(deliver)

    async def _collect(self, deliver: Deliver) -> None:
        if not self._undelivered:
            done, _ = await asyncio.wait(self._under_way, return_when=asyncio.FIRST_COMPLETED)
            for future in done:
                reserved = self._under_way.pop(future)
                with suppress(CallStoppedError):
                    self._undelivered.append(future.result())
                    self._account_for(future.result(), reserved)
        if self._undelivered:
            await deliver(self._undelivered)
            self._undelivered = []

    def _account_for(self, assessment: Assessment, reserved: float) -> None:
        failure, cost = assessment.failure, assessment.judgment.cost_usd
        if failure and may_be_billed(failure):
            cost = None
        elif all(call.error for call in assessment.calls):
            cost = 0.0
        if self._budget:
            self._budget.settle(reserved, cost)
        if not assessment.problem:
            self._failures_in_a_row, self.has_succeeded = 0, True
        elif not (self.has_succeeded and failure and rejects_this_request(failure)):
            self._failures_in_a_row += 1
        # Failures take longest, so those of a judge that mostly works arrive in bunches.
        patience = _FAILURES_IN_A_ROW + (2 * self._limits.concurrency if self.has_succeeded else 0)
        if failure and dooms_every_call(failure):
            self._fail(f"The judge cannot be called: {assessment.problem}")
        elif self._failures_in_a_row >= patience:
            self._fail(f"{patience} judge calls in a row failed. The last: {assessment.problem}")

    def _fail(self, reason: str) -> None:
        self.stop = self.stop or Stop(RunStatus.FAILED, reason)
        self._stopped.set()
