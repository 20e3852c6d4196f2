"""Checks in code: giving each stored call to the user's function once, and keeping what it returns as scores."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping
from decimal import Decimal

import numpy as np
from msgspec import Struct

from verdict.app.ingest.records import Ingest
from verdict.domain.errors import InputError
from verdict.domain.ingest.records import Prepared, refusal
from verdict.domain.paging import batched
from verdict.domain.ports.scores import ScoreRepository
from verdict.domain.ports.traces import TraceRepository
from verdict.domain.redaction import Redactor
from verdict.domain.scores.score import MAX_NAME_CHARACTERS, Score
from verdict.domain.traces.filters import Filter
from verdict.domain.traces.model import Trace
from verdict.domain.values import Progress, count, quietly

_BATCH = 200
_ERROR_CHARACTERS = 300


class Scorer(Struct, frozen=True):
    """The user's function. `name` is `module:function`, and `version` changes with its module's source."""

    name: str
    function: Callable[[Trace], object]
    version: str = ""


class ScorerRun(Struct):
    """What a scorer did with the `planned` calls."""

    scorer: str
    planned: int
    over_limit: int
    scored: int = 0
    not_applicable: int = 0
    errors: int = 0
    # Those that the same code failed on before, which are left out.
    earlier_errors: int = 0
    last_error: str | None = None

    @property
    def summary(self) -> str:
        return (
            f"{self.scorer}: {self.scored:,} of {count(self.planned, 'call')} scored, "
            f"{self.not_applicable:,} not applicable, {self.errors:,} failed"
        )


class Scorers:
    """Runs scorers over stored calls."""

    def __init__(
        self, scores: ScoreRepository, traces: TraceRepository, ingest: Ingest, redactor: Redactor
    ) -> None:
        self._scores = scores
        self._traces = traces
        self._ingest = ingest
        self._redactor = redactor

    async def run(
        self,
        tenant_id: str,
        scorer: Scorer,
        where: Filter,
        limit: int | None = None,
        *,
        retry: bool = False,
        dry_run: bool = False,
        on_progress: Progress = quietly,
    ) -> ScorerRun:
        """A call that the function failed on is given to it again once its code changes, or with `retry`."""
        waiting = await self._scores.unscored(tenant_id, scorer.name, where)
        due = [trace_id for trace_id, failed_in in waiting if retry or failed_in != scorer.version]
        planned = due[:limit]
        run = ScorerRun(
            scorer.name, len(planned), len(due) - len(planned), earlier_errors=len(waiting) - len(due)
        )
        for batch in batched([] if dry_run else planned, _BATCH):
            traces = await self._traces.by_id(tenant_id, batch)
            await self._score_batch(tenant_id, scorer, traces, run)
            on_progress(run.summary)
        return run

    async def _score_batch(
        self, tenant_id: str, scorer: Scorer, traces: dict[str, Trace], run: ScorerRun
    ) -> None:
        scores: list[tuple[str, Prepared]] = []
        errors: dict[str, str] = {}
        for trace_id, trace in traces.items():
            try:
                given = await scores_of(scorer, trace)
            except Exception as error:
                given, errors[trace_id] = [], f"{type(error).__name__}: {error}"
            for each in given:
                try:
                    scores.append((trace_id, self._ingest.prepare(each, tenant_id)))
                except InputError as error:
                    errors[trace_id] = str(error)
        outcomes = await self._ingest.commit([score for _, score in scores])
        for (trace_id, score), outcome in zip(scores, outcomes, strict=True):
            if why := refusal(outcome, score):
                errors[trace_id] = why
        await self._scores.mark_scored(
            tenant_id, scorer.name, {each: scorer.version if each in errors else None for each in traces}
        )
        scored = {trace_id for trace_id, _ in scores} - errors.keys()
        run.scored += len(scored)
        run.errors += len(errors)
        run.not_applicable += len(traces) - len(scored) - len(errors)
        if errors:
            trace_id, said = errors.popitem()
            run.last_error = f"{self._redactor.text(said)[:_ERROR_CHARACTERS]} (trace {trace_id})"


async def scores_of(scorer: Scorer, trace: Trace) -> list[Score]:
    # On a thread, so that the function may block or start an event loop of its own.
    result = await asyncio.to_thread(_called, scorer, trace)
    return _scores_from(
        scorer, trace.trace_id, await _awaited(result) if inspect.isawaitable(result) else result
    )


async def _awaited(result: Awaitable[object]) -> object:
    try:
        return await result
    except (SystemExit, asyncio.CancelledError) as error:
        # Unless the run itself is cancelled, this came from the function, and would end the run.
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError(repr(error)) from None


def _called(scorer: Scorer, trace: Trace) -> object:
    try:
        return scorer.function(trace)
    except (SystemExit, StopIteration) as error:
        # The first would end the run, and the second cannot leave a thread.
        raise RuntimeError(repr(error)) from None


def _scores_from(scorer: Scorer, trace_id: str, result: object) -> list[Score]:
    named = result if isinstance(result, Mapping) else {scorer.name.rpartition(":")[2]: result}
    source, scores = f"code:{scorer.name}"[:MAX_NAME_CHARACTERS], []
    for name, given in named.items():
        value = given.item() if isinstance(given, np.generic) else given
        value = float(value) if isinstance(value, Decimal) else value
        if isinstance(value, bool | int | float | str):
            scores.append(Score(name, value, trace_id, source=source))
        elif value is not None:
            raise InputError(
                f"it returned a {type(value).__name__}, not a flag, a number, a category or None"
            )
    return scores
