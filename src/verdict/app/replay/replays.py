"""Running a replay, and reading what it found."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from verdict.app.replay.calling import Done, Grading, Question, ReplayCaller, ReplaySetup, gradings
from verdict.app.replay.datasets import Datasets, filter_source
from verdict.app.replay.planning import Both, ReplayPlan, is_graded, preview_of, questions_for
from verdict.app.scores.calling import Stop
from verdict.app.scores.scorers import scores_of
from verdict.domain.drift import differences
from verdict.domain.drift.answers import AnswerText
from verdict.domain.drift.model import Difference, judge_metric
from verdict.domain.errors import InputError
from verdict.domain.ports.replays import ReplayRepository
from verdict.domain.ports.scores import ScoreRepository
from verdict.domain.redaction import Redactor
from verdict.domain.replay import wording
from verdict.domain.replay.metrics import PREFERRED, SCORER_ERROR
from verdict.domain.replay.model import SIDES, Answer, Pair, Replay, answered
from verdict.domain.replay.results import PairedRules, RankedPair, compare_pairs, monthly_cost, ranked
from verdict.domain.replay.routes import TARGET_PROVIDER
from verdict.domain.scores.planning import RunStatus
from verdict.domain.scores.score import check_score
from verdict.domain.traces.context import REPLAYING, bound
from verdict.domain.traces.filters import JUDGE_PREFIX, SCORE_PREFIX
from verdict.domain.traces.model import Trace
from verdict.domain.values import Progress, count, from_micros, is_id, quietly, stable_id, utc_now

# After this, the models may have changed, and a run starts anew.
_RESUMABLE_FOR = timedelta(days=7)
_SILENT_FOR = timedelta(minutes=15)
_LISTED = 100
_ERROR_CHARACTERS = 300
# A judge that leaves more of the pairs than this unread has not judged the candidate.
_UNJUDGED_SHARE = 0.1
# A probe looks again and again, and its two sides ran at different times.
_PROBE_RULES = PairedRules(level=0.002, expected=("latency_ms", "cost_usd"))


class ReplayDetail(Struct, frozen=True):
    """A replay with its pairs, worst first."""

    replay: Replay
    pairs: list[RankedPair]


class _Chosen(Struct, frozen=True):
    """The calls that a replay was asked for. `calls` is None for a filter, whose sample is drawn only for a new run.

    `identity` is equal whenever the same calls are asked for, and `where` is the traffic that they stand for.
    """

    source: str
    identity: object
    where: str | None = None
    calls: list[Trace] | None = None


class Replays:
    """Plans, runs and reads a tenant's replays."""

    def __init__(
        self, repository: ReplayRepository, datasets: Datasets, scores: ScoreRepository, redactor: Redactor
    ) -> None:
        self._repository = repository
        self._datasets = datasets
        self._scores = scores
        self._redactor = redactor

    async def plan(
        self, tenant_id: str, setup: ReplaySetup, probe: str | None = None, baseline: str | None = None
    ) -> ReplayPlan:
        """Sends and stores nothing. With a `baseline`, that replay's candidate gives the original's answers."""
        settings, datasets = setup.settings, self._datasets
        chosen = await self._choose(tenant_id, setup, baseline)
        asked = chosen.identity, settings.original, settings.candidate, setup.version, probe
        key = stable_id(msgspec.json.encode(asked, order="deterministic").decode())

        earlier = await self._repository.latest(tenant_id, key, utc_now() - _RESUMABLE_FOR)
        if earlier and earlier.status is RunStatus.COMPLETED:
            earlier = None
        if earlier:
            pairs = await self._repository.pairs(tenant_id, earlier.replay_id)
            if earlier.status is RunStatus.FAILED:
                pairs = list(map(_without_failures, pairs))
        elif baseline:
            old = await self._repository.pairs(tenant_id, baseline)
            pairs = [Pair(each.position, each.call, each.candidate) for each in old if each.candidate]
        else:
            calls = chosen.calls or await datasets.sample(tenant_id, chosen.where or "", settings.limit)
            pairs = [Pair(*each) for each in enumerate(calls)]

        def planned() -> ReplayPlan:
            questions, left_out = questions_for(setup, pairs, datasets.read_request, self._redactor)
            left_out = earlier.left_out if earlier else left_out
            preview = preview_of(
                setup, questions, self._redactor.text(chosen.source), left_out, self._redactor
            )
            replay = earlier or Replay(
                source=preview.source,
                original=preview.original,
                candidate=preview.candidate,
                left_out=left_out,
                probe=probe,
                started_at=utc_now(),
            )
            return ReplayPlan(replay, key, earlier is None, questions, preview, chosen.where)

        return await asyncio.to_thread(planned)

    async def run(
        self, tenant_id: str, setup: ReplaySetup, plan: ReplayPlan, progress: Progress = quietly
    ) -> Replay:
        """Each answer is stored as it comes, so a run that is stopped can be resumed."""
        replay = replace(
            plan.replay,
            status=RunStatus.RUNNING,
            result="inconclusive",
            summary="",
            reason=None,
            margin=setup.settings.margin,
            warnings=list(plan.preview.warnings),
            lower_is_better=[
                each.name for each in await self._scores.series(tenant_id) if each.lower_is_better
            ],
            updated_at=utc_now(),
        )
        pairs = [first.pair for first, _ in plan.questions]
        if plan.is_new:
            await self._repository.add_replay(tenant_id, replay, plan.key, pairs)
        caller = ReplayCaller(setup, self._redactor)

        call = partial(self._call, tenant_id, replay, caller, progress)
        try:
            await call(list(_interleaved(plan.questions)), "answer")
            stop = caller.stop or _never_answered(pairs)
            compared = [both for both in plan.questions if both[0].pair.is_compared]
            if not stop and (setup.judge or setup.pairwise):
                cases = await asyncio.to_thread(
                    lambda: [each for both in compared for each in gradings(setup, both, _answers(both))]
                )
                await call([each for each in cases if not is_graded(each)], "verdict")
                stop = caller.stop
            await self._score(setup, compared, replay)
        except asyncio.CancelledError:
            replay.status = RunStatus.INTERRUPTED
            replay.reason = "It was interrupted. Start it again to resume it"
            replay.pairs = sum(each.is_compared for each in pairs)
            replay.summary = wording.summary(replay)
            await self._repository.save(tenant_id, replay, [])
            raise
        calls = setup.settings.monthly_calls
        if calls is None and plan.where is not None and not setup.settings.is_demo:
            calls = await self._datasets.monthly_calls(tenant_id, plan.where)
        await asyncio.to_thread(self._conclude, replay, setup, pairs, stop, calls)
        await self._repository.save(tenant_id, replay, pairs)
        return replace(replay, differences=await asyncio.to_thread(_differences, pairs))

    async def recent(self, tenant_id: str, probe: str | None = None) -> list[Replay]:
        """Newest first, without their differences."""
        if probe is not None and not is_id(probe):
            return []
        return list(map(self._current, await self._repository.replays(tenant_id, _LISTED, probe)))

    async def detail(self, tenant_id: str, replay_id: str) -> ReplayDetail | None:
        if not (is_id(replay_id) and (replay := await self._repository.replay(tenant_id, replay_id))):
            return None
        pairs = [each for each in await self._repository.pairs(tenant_id, replay_id) if each.is_compared]
        # Differences quote the answers, so they are never stored.
        return await asyncio.to_thread(
            lambda: ReplayDetail(
                replace(self._current(replay), differences=_differences(pairs)),
                ranked(pairs, replay.cells, replay.lower_is_better),
            )
        )

    async def export(self, tenant_id: str) -> AsyncIterator[bytes]:
        """A line of JSON for each replay that a person started, with its pairs."""
        for each in await self._repository.replays(tenant_id, 2**31 - 1):
            if detail := await self.detail(tenant_id, each.replay_id):
                pairs = [one.pair for one in detail.pairs]
                yield msgspec.json.encode({"replay": detail.replay, "pairs": pairs}) + b"\n"

    async def _choose(self, tenant_id: str, setup: ReplaySetup, baseline: str | None) -> _Chosen:
        settings, datasets = setup.settings, self._datasets
        if baseline:
            return _Chosen(f"the dataset {settings.dataset}", baseline)
        if setup.calls is not None:
            calls = await datasets.redacted(tenant_id, setup.calls[: settings.limit])
            # A table's rows are dated when they are read.
            undated = [replace(each, trace_id="", started_at=from_micros(0)) for each in calls]
            return _Chosen(f"the file {settings.dataset}", undated, calls=calls)
        if settings.dataset is not None:
            dataset = await datasets.named(tenant_id, settings.dataset)
            calls = (await datasets.calls(tenant_id, dataset))[: settings.limit]
            return _Chosen(
                f"the dataset {dataset.name}", (dataset.dataset_id, settings.limit), dataset.where, calls
            )
        where = settings.where or ""
        return _Chosen(filter_source(where), (settings.where, settings.limit), where)

    def _current(self, replay: Replay) -> Replay:
        if replay.status is RunStatus.RUNNING and utc_now() - replay.updated_at > _SILENT_FOR:
            return replace(
                replay, status=RunStatus.INTERRUPTED, summary="It stopped. Start it again to resume it."
            )
        return replay

    async def _call(
        self,
        tenant_id: str,
        replay: Replay,
        caller: ReplayCaller,
        progress: Progress,
        jobs: Sequence[Question | Grading],
        what: str,
    ) -> None:
        recorded: dict[int, Done] = {}

        async def deliver(batch: list[Done]) -> None:
            # A batch is delivered again if saving it was cancelled.
            for done in batch:
                if id(done) not in recorded:
                    recorded[id(done)] = done
                    _record(replay, done)
            replay.updated_at = utc_now()
            await self._repository.save(tenant_id, replay, [each.job.pair for each in batch])
            progress(f"{len(recorded):,} of {count(len(jobs), what)}")

        await caller.call_all(_each(jobs), deliver)

    async def _score(self, setup: ReplaySetup, compared: Sequence[Both], replay: Replay) -> None:
        """Gives each answer the scores of this run's judges and scorers."""
        errors: list[str] = []
        for both in compared:
            answers = _answers(both)
            for question, answer, scores in zip(both, answers, _verdicts(setup, answers), strict=True):
                for scorer in setup.scorers if not answer.error else ():
                    try:
                        with bound(REPLAYING, True):
                            given = await scores_of(scorer, question.answered(answer))
                        for each in given:
                            check_score(each)
                            name, value = (self._redacted(said) for said in (each.name, each.value))
                            scores[SCORE_PREFIX + name] = value
                    except Exception as error:
                        scores[SCORER_ERROR.name] = True
                        errors.append(f"{scorer.name}: {type(error).__name__}: {error}")
                setattr(question.pair, question.side, replace(answer, scores=scores))
        if errors:
            last = self._redactor.text(errors[-1])[:_ERROR_CHARACTERS]
            replay.warnings.append(f"A scorer failed {count(len(errors), 'time')}. The last: {last}")

    def _redacted(self, value: Any) -> Any:
        return self._redactor.text(value) if isinstance(value, str) else value

    def _conclude(
        self, replay: Replay, setup: ReplaySetup, pairs: Sequence[Pair], stop: Stop | None, calls: int | None
    ) -> None:
        compared = [each for each in pairs if each.is_compared]
        rules = _PROBE_RULES if replay.probe else PairedRules(replay.margin, expected=_expected(compared))
        outcome = compare_pairs(compared, replace(rules, lower_is_better=replay.lower_is_better))
        replay.status = stop.status if stop else RunStatus.COMPLETED
        replay.result, replay.reason = outcome.result, outcome.reason
        replay.pairs_needed = outcome.pairs_needed
        replay.pairs, replay.cells, replay.untested = len(compared), outcome.cells, outcome.untested
        doubt = self._redactor.text(stop.reason) if stop else _unmeasured(setup, compared)
        if doubt and (outcome.result != "regression" or replay.status is RunStatus.FAILED):
            replay.result, replay.reason, replay.pairs_needed = "inconclusive", doubt, None
        elif stop:
            replay.reason = doubt
        if not stop:
            late = Counter(each.left_out for each in pairs if each.left_out)
            replay.left_out = dict(Counter(replay.left_out) + late)
        replay.monthly_cost = monthly_cost(compared, calls) if calls else None
        for side in SIDES:
            if unsent := {name for each in pairs if (answer := each.answer(side)) for name in answer.unsent}:
                replay.warnings.append(
                    f"Not sent to the {side}, which does not take it: {', '.join(sorted(unsent))}."
                )
        replay.summary, replay.updated_at = wording.summary(replay), utc_now()


def require_success(replay: Replay) -> Replay:
    if replay.status is RunStatus.FAILED:
        raise InputError(replay.reason or replay.summary)
    return replay


async def _each(jobs: Iterable[Question | Grading]) -> AsyncIterator[Question | Grading]:
    for job in jobs:
        yield job


def _interleaved(questions: Sequence[Both]) -> Iterator[Question]:
    """The sides take turns at going first, so neither has the other's warm cache. The candidate starts."""
    for number, both in enumerate(questions):
        yield from (each for each in (both if number % 2 else both[::-1]) if not each.pair.answer(each.side))


def _answers(both: Both) -> list[Answer]:
    return [answer for side in SIDES if (answer := both[0].pair.answer(side))]


def _without_failures(pair: Pair) -> Pair:
    kept = (each if each and not each.error else None for each in (pair.original, pair.candidate))
    return Pair(pair.position, pair.call, *kept)


def _record(replay: Replay, done: Done) -> None:
    job, answer = done.job, done.answer
    if isinstance(job, Grading) and done.verdicts is not None and (graded := job.pair.answer(job.side)):
        answer = replace(graded, verdicts=graded.verdicts | {job.grader.evaluator.fingerprint: done.verdicts})
    if answer:
        setattr(job.pair, job.side, answer)
    replay.cost_usd += done.outcome.cost or 0
    replay.uncosted_calls += done.outcome.cost is None


def _never_answered(pairs: Sequence[Pair]) -> Stop | None:
    for side in reversed(SIDES):
        errors = [answer.error for each in pairs if (answer := each.answer(side))]
        if all(errors):
            return Stop(RunStatus.FAILED, f"Every call of the {side} failed. The last: {errors[-1]}")
    return None


def _verdicts(setup: ReplaySetup, answers: Sequence[Answer]) -> list[dict[str, Any]]:
    """The original's and the candidate's scores from judges. An answer is preferred if it wins in both orders."""
    scores: list[dict[str, Any]] = [{}, {}]
    if setup.judge:
        fingerprint = setup.judge.evaluator.fingerprint
        for own, answer in zip(scores, answers, strict=True):
            own |= {
                judge_metric(name).name: each for name, each in answer.verdicts.get(fingerprint, {}).items()
            }
    if setup.pairwise and not any(each.error for each in answers):
        fingerprint = setup.pairwise.evaluator.fingerprint
        won = [next(iter(each.verdicts.get(fingerprint, {}).values()), None) for each in answers]
        if len({msgspec.json.encode((each.text or "", each.tool_calls)) for each in answers}) == 1:
            won = [False, False]
        if None not in won:
            scores[0][PREFERRED.name], scores[1][PREFERRED.name] = won == [True, False], won == [False, True]
    return scores


def _unmeasured(setup: ReplaySetup, pairs: Sequence[Pair]) -> str | None:
    """Why a judge or scorer that was asked for says too little."""
    both = [
        [name for name, value in first.scores.items() if None not in (value, second.scores.get(name))]
        for _, first, second in answered(pairs)
    ]
    for asked, prefix, who, least in (
        (setup.judge, JUDGE_PREFIX, "the judge", 1 - _UNJUDGED_SHARE),
        (setup.pairwise, PREFERRED.name, "the pairwise judge", 1 - _UNJUDGED_SHARE),
        (setup.scorers, SCORE_PREFIX, "the scorers", 0),
    ):
        scored = sum(any(name.startswith(prefix) for name in names) for names in both)
        if asked and scored <= least * len(both):
            return f"{who} scored both answers of only {count(scored, 'pair')}"
    answers = [
        answer for each in pairs for answer in (each.original, each.candidate) if answer and not answer.error
    ]
    if sum(SCORER_ERROR.name in each.scores for each in answers) > len(answers) / 2:
        return "a scorer failed on most answers"
    return None


def _expected(pairs: Sequence[Pair]) -> list[str]:
    """The metrics that must differ: cost with another model, and latency if one side is the user's code."""
    sides = [(each.original, each.candidate) for each in pairs if each.original and each.candidate]
    other_model = any(first.model != second.model for first, second in sides)
    one_target = any(
        (first.provider == TARGET_PROVIDER) != (second.provider == TARGET_PROVIDER) for first, second in sides
    )
    return ["cost_usd"] * other_model + ["latency_ms"] * one_target


def _differences(pairs: Sequence[Pair]) -> list[Difference]:
    both = answered(pairs)
    return differences.answer_differences(
        [AnswerText.of(original.as_trace(call)) for call, original, _ in both],
        [AnswerText.of(candidate.as_trace(call)) for call, _, candidate in both],
    )
