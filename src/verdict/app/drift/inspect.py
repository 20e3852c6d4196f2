"""Inspect: whether the replies in a chat export changed from early to late. Nothing is stored."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence

from msgspec import Struct

from verdict.app.scores.calling import JudgeCaller, PricedJudge
from verdict.app.scores.judge import Assessment
from verdict.domain.drift.chats import ChatCounts, ChatExport, ChatFormat
from verdict.domain.drift.inspection import (
    InspectReport,
    Judged,
    JudgePlan,
    JudgeResult,
    Window,
    WindowComparison,
    compare_meaning,
    compare_windows,
    summarise,
    too_few,
    unit_of,
    windows_of,
)
from verdict.domain.errors import InputError
from verdict.domain.ports.embedder import Embedder
from verdict.domain.ports.io import ChatReader
from verdict.domain.redaction import Redactor
from verdict.domain.scores.judging import Case
from verdict.domain.scores.model import Judgment
from verdict.domain.scores.planning import RunLimits
from verdict.domain.values import quietly

JUDGED_PER_WINDOW = 30


class InputLimits(Struct, frozen=True):
    """The largest export that is accepted."""

    mebibytes: int
    turns: int

    @property
    def bytes(self) -> int:
        return self.mebibytes * 2**20


UPLOAD_LIMITS = InputLimits(mebibytes=4, turns=10_000)
FILE_LIMITS = InputLimits(mebibytes=1024, turns=1_000_000)


class InspectJudge(PricedJudge, frozen=True):
    """The judge for an export, and how many replies of each window it is sent."""

    limits: RunLimits
    per_window: int = JUDGED_PER_WINDOW


class Inspect:
    """Analyses chat exports.

    Meaning is compared only with an `embedder`, and replies are judged only with `judging`.
    """

    def __init__(
        self,
        read: ChatReader,
        limits: InputLimits,
        redactor: Redactor,
        embedder: Embedder | None = None,
        judging: InspectJudge | None = None,
    ) -> None:
        self._read = read
        self._limits = limits
        self._redactor = redactor
        self._embedder = embedder
        self._judging = judging

    async def detect(self, data: bytes, chat_format: ChatFormat | None = None) -> ChatCounts:
        _, counts = await asyncio.to_thread(self._export, data, chat_format)
        return counts

    async def analyze(
        self,
        data: bytes,
        chat_format: ChatFormat | None = None,
        confirm: Callable[[JudgePlan], bool] = lambda plan: False,
        on_judged: Callable[[int], None] = quietly,
    ) -> InspectReport:
        """Compares early and later replies. Nothing goes to the judge unless `confirm` accepts the plan."""
        export, counts = await asyncio.to_thread(self._export, data, chat_format)
        windows = await asyncio.to_thread(windows_of, export.conversations)
        summaries = await asyncio.to_thread(list, map(summarise, windows))
        short = counts.pairs - sum(len(each.long_replies().replies) for each in windows)
        unit = unit_of(windows)
        if reason := too_few(windows):
            return InspectReport("insufficient", counts, short, unit, summaries, [], reason)

        # First what is free, so that a missing model is found out before anything is paid for.
        meanings = await asyncio.to_thread(compare_meaning, windows, unit, self._embedder)
        judged: Sequence[Judged] = [{} for _ in windows]
        result = None
        if self._judging:
            result, judged = await self._judge(self._judging, windows, confirm, on_judged)
        tested = await asyncio.to_thread(compare_windows, windows, unit, judged)
        comparisons = [
            WindowComparison(windows[0].name, window.name, comparison, meaning)
            for window, comparison, meaning in zip(windows[1:], tested, meanings, strict=True)
        ]
        return InspectReport(
            status="alert" if any(each.changed for each in comparisons) else "no_alert",
            counts=counts,
            short_replies=short,
            unit=unit,
            windows=summaries,
            comparisons=comparisons,
            embedder=self._embedder.model.label if self._embedder else None,
            judge=result,
        )

    def _export(self, data: bytes, chat_format: ChatFormat | None) -> tuple[ChatExport, ChatCounts]:
        if len(data) > self._limits.bytes:
            raise InputError(f"An export may have at most {self._limits.mebibytes:,} MiB here.")
        export = self._read(data, chat_format)
        counts = export.counts()
        if counts.user_turns > self._limits.turns:
            raise InputError(
                f"The export has {counts.user_turns:,} turns, and may have at most {self._limits.turns:,} here."
            )
        return export, counts

    async def _judge(
        self,
        judging: InspectJudge,
        windows: Sequence[Window],
        confirm: Callable[[JudgePlan], bool],
        on_judged: Callable[[int], None],
    ) -> tuple[JudgeResult, Sequence[Judged]]:
        cases = await asyncio.to_thread(self._redacted_cases, windows, judging.per_window)
        plan = await asyncio.to_thread(_plan, judging, list(cases.values()))
        judged: list[dict[int, Judgment]] = [{} for _ in windows]
        if not confirm(plan):
            return JudgeResult(plan, confirmed=False), judged
        done: list[Assessment] = []

        async def count(assessments: list[Assessment]) -> None:
            done.extend(assessments)
            on_judged(len(done))

        caller = JudgeCaller(judging, judging.limits)
        assessments = await caller.call_in_order(list(cases.values()), count)
        for (window, position), assessment in zip(cases, assessments, strict=True):
            if assessment:
                judged[window][position] = assessment.judgment
        problems = Counter(self._redactor.text(each.problem, 300) for each in done if each.problem)
        stopped = self._redactor.text(caller.stop.reason, 300) if caller.stop else None
        return JudgeResult(plan, True, len(done), dict(problems), stopped), judged

    def _redacted_cases(self, windows: Sequence[Window], per_window: int) -> dict[tuple[int, int], Case]:
        """By window and position. The windows take turns, so that a run that stops early has some of each."""
        chosen = sorted(
            (rank, number, position)
            for number, window in enumerate(windows)
            for rank, position in enumerate(window.spread_out(per_window))
        )
        exchanges = {(number, at): windows[number].replies[at].exchange for _, number, at in chosen}
        return {
            place: Case(self._redactor.text(each.prompt), self._redactor.text(each.answer))
            for place, each in exchanges.items()
            if each.prompt
        }


def _plan(judging: InspectJudge, cases: list[Case]) -> JudgePlan:
    evaluator = judging.evaluator
    return JudgePlan(
        provider=evaluator.provider,
        models=list(evaluator.models),
        exchanges=len(cases),
        estimate=judging.estimate(cases),
        obstacle=judging.obstacle,
    )
