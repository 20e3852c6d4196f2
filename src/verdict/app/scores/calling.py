"""Making many calls to models at once, within a budget and a rate limit."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Generic, TypeVar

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
from verdict.domain.traces.model import Trace
from verdict.domain.values import amount

_FAILURES_IN_A_ROW = 20

J = TypeVar("J")
R = TypeVar("R")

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
    return estimate_calls(prices, calls)


def estimate_calls(prices: Prices, calls: Sequence[tuple[float, Trace, Trace]]) -> Estimate:
    """Each call is how many it represents, its likely tokens and its most."""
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


class Attempt(Struct, frozen=True):
    """How a job went. `cost` is None if it is unknown, and `callee` is who was called, such as `judge`."""

    callee: str
    cost: float | None
    failure: Exception | None = None
    problem: str | None = None


class Dispatcher(ABC, Generic[J, R]):
    """Runs one run's jobs on a pool of threads. Once `stop` is set, it starts no more."""

    def __init__(self, limits: RunLimits) -> None:
        self.stop: Stop | None = None
        self._limits = limits
        self._budget = None if limits.max_cost is None else Budget(limits.max_cost)
        self._under_way: dict[asyncio.Future[R], float] = {}
        self._undelivered: list[R] = []
        self._stopped = threading.Event()
        self._failures_in_a_row = Counter[str]()
        self._answered: set[str] = set()

    @property
    def has_succeeded(self) -> bool:
        return bool(self._answered)

    @abstractmethod
    def ceiling(self, job: J) -> float:
        """The most that a job can cost. Raises InputError if that is unknown."""

    @abstractmethod
    def _work(self, job: J, limits: CallLimits) -> R: ...

    @abstractmethod
    def _attempt(self, result: R) -> Attempt: ...

    def _goes_alone(self, job: J) -> bool:
        """With a budget, one call goes first to show what calls really cost."""
        return bool(self._budget and not self._budget.is_tested)

    async def call_all(self, jobs: AsyncIterator[J], deliver: Callable[[list[R]], Awaitable[None]]) -> None:
        """Does every job and delivers results as they come. What is paid for is delivered even if cancelled."""
        threads = ThreadPoolExecutor(self._limits.concurrency, thread_name_prefix="verdict-judge")
        loop = asyncio.get_running_loop()
        try:
            async for job in jobs:
                reserved = await self._make_room(job, deliver)
                if reserved is None:
                    break
                self._under_way[loop.run_in_executor(threads, self._work_within_limits, job)] = reserved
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

    async def _make_room(self, job: J, deliver: Callable[[list[R]], Awaitable[None]]) -> float | None:
        """Waits until a call may start. Returns the money reserved for it, or None if the run must stop."""
        while not self.stop:
            width = 1 if self._goes_alone(job) else self._limits.concurrency
            if self._undelivered or len(self._under_way) >= width:
                await self._collect(deliver)
            elif (reserved := self._reserve(job)) is not None:
                return reserved
            elif self._under_way:
                await self._collect(deliver)
            else:
                budget, most = amount(self._limits.max_cost or 0, "usd"), amount(self.ceiling(job), "usd")
                reason = (
                    f"One more call could pass the budget of {budget}: at its token limit it costs {most}"
                )
                self.stop = Stop(RunStatus.BUDGET_REACHED, reason)
        return None

    def _reserve(self, job: J) -> float | None:
        return self._budget.reserve(self.ceiling(job)) if self._budget else 0.0

    def _work_within_limits(self, job: J) -> R:
        rate = self._limits.requests_per_minute
        return self._work(job, CallLimits(rate, self._stopped, lambda: self._reserve(job) is not None))

    async def _drain(self, deliver: Callable[[list[R]], Awaitable[None]]) -> None:
        while self._under_way or self._undelivered:
            await self._collect(deliver)

    async def _collect(self, deliver: Callable[[list[R]], Awaitable[None]]) -> None:
        if not self._undelivered:
            done, _ = await asyncio.wait(self._under_way, return_when=asyncio.FIRST_COMPLETED)
            for future in done:
                reserved = self._under_way.pop(future)
                with suppress(CallStoppedError):
                    self._undelivered.append(future.result())
                    self._account_for(self._attempt(future.result()), reserved)
        if self._undelivered:
            await deliver(self._undelivered)
            self._undelivered = []

    def _account_for(self, attempt: Attempt, reserved: float) -> None:
        callee, failure = attempt.callee, attempt.failure
        if self._budget:
            self._budget.settle(reserved, None if failure and may_be_billed(failure) else attempt.cost)
        if not attempt.problem:
            self._failures_in_a_row[callee] = 0
            self._answered.add(callee)
        elif not (callee in self._answered and failure and rejects_this_request(failure)):
            self._failures_in_a_row[callee] += 1
        # Failures take longest, so those of a model that mostly works arrive in bunches.
        patience = _FAILURES_IN_A_ROW + (2 * self._limits.concurrency if callee in self._answered else 0)
        if failure and dooms_every_call(failure):
            self._fail(f"The {callee} cannot be called: {attempt.problem}")
        elif self._failures_in_a_row[callee] >= patience:
            self._fail(f"{patience} {callee} calls in a row failed. The last: {attempt.problem}")

    def _fail(self, reason: str) -> None:
        self.stop = self.stop or Stop(RunStatus.FAILED, reason)
        self._stopped.set()


def judging_ceiling(judge: BaseJudge, prices: Prices, case: Case) -> float:
    ceilings = [prices.cost_usd(dearest_call(*request)) for request in judge._requests(case)]
    if (ceiling := known_total(ceilings)) is None:
        raise InputError(
            "The judge's model has no known price, so a budget cannot be kept. "
            "Give its --input-price and --output-price"
        )
    return ceiling


def priced(assessment: Assessment, prices: Prices) -> Assessment:
    calls = [replace(call, cost_usd=prices.cost_usd(call)) for call in assessment.calls]
    cost = known_total([call.cost_usd for call in calls if not call.error])
    return replace(assessment, calls=calls, judgment=replace(assessment.judgment, cost_usd=cost))


def judging_attempt(assessment: Assessment) -> Attempt:
    cost = 0.0 if all(call.error for call in assessment.calls) else assessment.judgment.cost_usd
    return Attempt("judge", cost, assessment.failure, assessment.problem)


class Caller(Dispatcher[CallJob, Assessment]):
    """Makes one run's judge calls."""

    def __init__(self, judge: BaseJudge, prices: Prices, limits: RunLimits) -> None:
        super().__init__(limits)
        self._judge = judge
        self._prices = prices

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

    def ceiling(self, job: CallJob) -> float:
        return judging_ceiling(self._judge, self._prices, job[1])

    def _work(self, job: CallJob, limits: CallLimits) -> Assessment:
        trace_id, case = job
        return priced(self._judge._assess(case, trace_id, limits), self._prices)

    def _attempt(self, result: Assessment) -> Attempt:
        return judging_attempt(result)
