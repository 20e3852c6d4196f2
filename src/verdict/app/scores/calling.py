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
from verdict.domain.scores.judging import Case, as_evaluator
from verdict.domain.scores.model import Evaluator
from verdict.domain.scores.planning import Budget, Estimate, RunLimits, RunStatus, dearest_call, likely_call
from verdict.domain.traces.model import Trace
from verdict.domain.values import amount, known_total

_FAILURES_IN_A_ROW = 20

J = TypeVar("J")
R = TypeVar("R")

CallJob = tuple[str, Case]
Deliver = Callable[[list[Assessment]], Awaitable[None]]


class Stop(Struct, frozen=True):
    """Why a run ends."""

    status: RunStatus
    reason: str


class CallOutcome(Struct, frozen=True):
    """How a job went. `cost` is None if it is unknown, and `callee` is who was called, such as `judge`."""

    callee: str
    cost: float | None
    failure: Exception | None = None
    problem: str | None = None


class PricedJudge(Struct, frozen=True):
    """A judge with the prices of its models, as the pipeline, replays and chat exports use it."""

    judge: BaseJudge
    prices: Prices

    @property
    def evaluator(self) -> Evaluator:
        return as_evaluator(self.judge.evaluator_identity())

    @property
    def questions(self) -> dict[str, str]:
        """What a pass means on each dimension that it scores."""
        return {each.name: each.description for each in self.judge._scored(None)}

    @property
    def obstacle(self) -> str | None:
        return self.judge._obstacle()

    def estimate(self, cases: Sequence[Case], total: int | None = None) -> Estimate:
        """What judging the cases will use, or judging the `total` that they are a sample of."""
        dimensions, weight = len(self.questions), total / len(cases) if total and cases else 1
        calls = [
            (likely_call(provider, request, dimensions), dearest_call(provider, request))
            for case in cases
            for provider, request in self.judge._requests(case)
        ]
        return estimate_calls(self.prices, calls, weight)

    def ceiling(self, case: Case) -> float:
        ceilings = [self.prices.cost_usd(dearest_call(*request)) for request in self.judge._requests(case)]
        if (ceiling := known_total(ceilings)) is None:
            raise InputError(
                "The judge's model has no known price, so a budget cannot be kept. "
                "Give its --input-price and --output-price"
            )
        return ceiling

    def assess(self, case: Case, trace_id: str, limits: CallLimits) -> tuple[Assessment, CallOutcome]:
        found = self.judge._assess(case, trace_id, limits)
        calls = [replace(call, cost_usd=self.prices.cost_usd(call)) for call in found.calls]
        costs = [call.cost_usd for call in calls if not call.error]
        cost = known_total(costs)
        priced = replace(found, calls=calls, judgment=replace(found.judgment, cost_usd=cost))
        return priced, CallOutcome("judge", cost if costs else 0.0, found.failure, found.problem)


def estimate_calls(prices: Prices, calls: Sequence[tuple[Trace, Trace]], weight: float = 1) -> Estimate:
    """Each call is its likely tokens and its most, and stands for `weight` calls."""
    if not calls:
        return Estimate()
    likely, dearest = zip(*calls, strict=True)
    cost, most = (known_total(list(map(prices.cost_usd, each))) for each in (likely, dearest))
    return Estimate(
        calls=round(weight * len(calls)),
        input_tokens=round(weight * sum(each.input_tokens or 0 for each in likely)),
        output_tokens=round(weight * sum(each.output_tokens or 0 for each in likely)),
        cost_usd=cost and weight * cost,
        most_usd=most and weight * most,
    )


class Dispatcher(ABC, Generic[J, R]):
    """Runs one run's jobs on a pool of threads. Once `stop` is set, it starts no more."""

    def __init__(self, limits: RunLimits) -> None:
        self.stop: Stop | None = None
        self._limits = limits
        self._budget = None if limits.max_cost is None else Budget(limits.max_cost)
        self._under_way: dict[asyncio.Future[tuple[R, CallOutcome]], float] = {}
        self._undelivered: list[R] = []
        self._stopped = threading.Event()
        self._failures_in_a_row = Counter[str]()
        # The callees that have ended a call, and those that have ended one well.
        self._tried: set[str] = set()
        self._answered: set[str] = set()

    @property
    def has_succeeded(self) -> bool:
        return bool(self._answered)

    @abstractmethod
    def ceiling(self, job: J) -> float:
        """The most that a job can cost. Raises InputError if that is unknown."""

    @abstractmethod
    def _work(self, job: J, limits: CallLimits) -> tuple[R, CallOutcome]: ...

    def _goes_alone(self, job: J) -> bool:
        """With a budget, one call goes first to show what calls really cost."""
        return bool(self._budget and not self._tried)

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

    def _work_within_limits(self, job: J) -> tuple[R, CallOutcome]:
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
                    result, outcome = future.result()
                    self._undelivered.append(result)
                    self._account_for(outcome, reserved)
        if self._undelivered:
            await deliver(self._undelivered)
            self._undelivered = []

    def _account_for(self, outcome: CallOutcome, reserved: float) -> None:
        callee, failure = outcome.callee, outcome.failure
        self._tried.add(callee)
        if self._budget:
            self._budget.settle(reserved, None if failure and may_be_billed(failure) else outcome.cost)
        if not outcome.problem:
            self._failures_in_a_row[callee] = 0
            self._answered.add(callee)
        elif not (callee in self._answered and failure and rejects_this_request(failure)):
            self._failures_in_a_row[callee] += 1
        # Failures take longest, so those of a model that mostly works arrive in bunches.
        patience = _FAILURES_IN_A_ROW + (2 * self._limits.concurrency if callee in self._answered else 0)
        if failure and dooms_every_call(failure):
            self._fail(f"The {callee} cannot be called: {outcome.problem}")
        elif self._failures_in_a_row[callee] >= patience:
            self._fail(f"{patience} {callee} calls in a row failed. The last: {outcome.problem}")

    def _fail(self, reason: str) -> None:
        self.stop = self.stop or Stop(RunStatus.FAILED, reason)
        self._stopped.set()


class JudgeCaller(Dispatcher[CallJob, Assessment]):
    """Makes one run's judge calls."""

    def __init__(self, judge: PricedJudge, limits: RunLimits) -> None:
        super().__init__(limits)
        self._judge = judge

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
        return self._judge.ceiling(job[1])

    def _work(self, job: CallJob, limits: CallLimits) -> tuple[Assessment, CallOutcome]:
        trace_id, case = job
        return self._judge.assess(case, trace_id, limits)
