"""Judges: one model, or a vote of several, scoring one response against a rubric. Their calls block."""

import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.errors import InputError
from verdict.domain.ports.judge import CallLimits, CallStoppedError, CompletionRequest, LLMProvider
from verdict.domain.scores.failures import describe
from verdict.domain.scores.judging import (
    DEFAULT_RUBRIC,
    Case,
    Identity,
    Rubric,
    RubricDimension,
    identity_of,
    judge_messages,
    read_reply,
    reply_schema,
)
from verdict.domain.scores.model import DimensionScore, JudgedUnit, Judgment, JudgmentStatus
from verdict.domain.scores.planning import ANSWER_TOKENS, default_max_tokens, default_temperature
from verdict.domain.traces.context import workload_context
from verdict.domain.traces.model import JUDGE_WORKLOAD, WORKLOAD_TAG, Trace
from verdict.domain.values import Verdict, known_total, utc_now


class Assessment(Struct, frozen=True):
    """A judgment and the calls behind it, as traces without text."""

    judgment: Judgment
    calls: list[Trace]
    # What the provider raised. The judgment is then an error.
    failure: Exception | None = None
    # Why the reply held no verdict at all. The judgment is then UNCLEAR throughout.
    unreadable: str | None = None

    @property
    def problem(self) -> str | None:
        return self.judgment.error or self.unreadable


class BaseJudge(ABC):
    """What a single judge and an ensemble share.

    This is public API, so the methods that only Verdict's own pipeline calls have an underscore.
    """

    rubric: Rubric
    unit: JudgedUnit

    def judge(self, *, query: str, response: str, context: str | None = None, trace_id: str = "") -> Judgment:
        """Scores one response.

        A provider's error propagates. With no dimension left to score, it raises ValueError before any call.
        """
        assessment = self._assess(Case(query, response, context), trace_id)
        if assessment.failure:
            raise assessment.failure
        return assessment.judgment

    def _under_one_identity(self, case: Case) -> Case:
        """The case in a form that keeps a run under one evaluator.

        A judge that skips dimensions without context would become another evaluator with it, so it is given none.
        """
        return case.without_context() if self._scored(case.context) != self._scored(None) else case

    @abstractmethod
    def _scored(self, context: str | None) -> list[RubricDimension]: ...

    @abstractmethod
    def evaluator_identity(self, context: str | None = None) -> Identity: ...

    @abstractmethod
    def _obstacle(self) -> str | None:
        """Why no call can be made, such as a missing key, or None."""

    @abstractmethod
    def _requests(self, case: Case) -> list[tuple[str, CompletionRequest]]:
        """What `_assess` would send, and to which provider."""

    @abstractmethod
    def _assess(self, case: Case, trace_id: str = "", limits: CallLimits | None = None) -> Assessment: ...


class Judge(BaseJudge):
    """One model as a judge. Unless they are given, the temperature and token limit are those that suit it."""

    def __init__(
        self,
        provider: LLMProvider,
        model: str,
        rubric: Rubric = DEFAULT_RUBRIC,
        temperature: float | None = None,
        max_tokens: int | None = None,
        skip_context_dependent_when_missing: bool = False,
        unit: JudgedUnit = JudgedUnit.CALL,
    ) -> None:
        self.unit = unit
        self.provider = provider
        self.model = model
        self.rubric = rubric
        self.temperature = default_temperature(model) if temperature is None else float(temperature)
        self.max_tokens = max_tokens or default_max_tokens(model, len(rubric.dimensions))
        self._has_own_limit = bool(max_tokens)
        self.skip_context_dependent_when_missing = skip_context_dependent_when_missing

    def _scored(self, context: str | None) -> list[RubricDimension]:
        skipping = self.skip_context_dependent_when_missing and not (context and context.strip())
        dimensions = [each for each in self.rubric.dimensions if not (skipping and each.requires_context)]
        if not dimensions:
            raise InputError(
                f"Every dimension of the rubric {self.rubric.name} requires context, and there is none"
            )
        return dimensions

    def evaluator_identity(self, context: str | None = None) -> Identity:
        config = {
            "temperature": self.temperature,
            # The room that is added by default changes no verdict, only whether there is one.
            "max_tokens": self.max_tokens if self._has_own_limit else ANSWER_TOKENS,
            "skip_context_dependent_when_missing": self.skip_context_dependent_when_missing,
            **getattr(self.provider, "config", {}),
        }
        return identity_of(
            self.provider.name, [self.model], self.rubric, self._scored(context), config, self.unit
        )

    def _obstacle(self) -> str | None:
        return getattr(self.provider, "obstacle", None)

    def _requests(self, case: Case) -> list[tuple[str, CompletionRequest]]:
        dimensions = self._scored(case.context)
        messages, schema = judge_messages(dimensions, case, self.unit), reply_schema(dimensions)
        request = CompletionRequest(self.model, messages, self.temperature, self.max_tokens, schema)
        return [(self.provider.name, request)]

    def _assess(self, case: Case, trace_id: str = "", limits: CallLimits | None = None) -> Assessment:
        identity = self.evaluator_identity(case.context)
        ((provider, request),) = self._requests(case)
        call = Trace(
            provider=provider,
            request_model=self.model,
            temperature=self.temperature,
            max_tokens=self.max_tokens,
            tags={WORKLOAD_TAG: JUDGE_WORKLOAD},
        )
        try:
            with workload_context(JUDGE_WORKLOAD):
                reply = self.provider.complete(replace(request, limits=limits))
        except (InputError, CallStoppedError):
            # A missing key or SDK, or the end of the run, is no fault of this trace.
            raise
        except Exception as error:
            failed = Judgment(
                trace_id=trace_id, status=JudgmentStatus.ERROR, error=describe(error), **identity
            )
            return Assessment(failed, [_ended(replace(call, error=failed.error))], failure=error)
        call = replace(
            _ended(call),
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            cached_input_tokens=reply.cached_input_tokens,
            finish_reason=reply.finish_reason,
        )
        names = identity["expected_dimensions"]
        scores, unreadable = read_reply(reply.text or "", reply.finish_reason, names, case, self.model)
        judgment = Judgment(trace_id=trace_id, dimensions=scores, **identity)
        return Assessment(_with_tokens(judgment, [call]), [call], unreadable=unreadable)


class JudgeEnsemble(BaseJudge):
    """Several judges that vote. Without a majority the verdict is UNCLEAR, and if one judge fails, all do."""

    def __init__(self, judges: Iterable[BaseJudge]) -> None:
        self.judges = list(judges)
        if not self.judges:
            raise InputError("An ensemble needs at least one judge")
        self.rubric, self.unit = self.judges[0].rubric, self.judges[0].unit
        if any((judge.rubric, judge.unit) != (self.rubric, self.unit) for judge in self.judges):
            raise InputError("All judges of an ensemble need the same rubric")

    def _scored(self, context: str | None) -> list[RubricDimension]:
        first, *others = (judge._scored(context) for judge in self.judges)
        if any(other != first for other in others):
            raise InputError("All judges of an ensemble must skip the same dimensions")
        return first

    def evaluator_identity(self, context: str | None = None) -> Identity:
        # The order of the judges changes no vote.
        members = sorted(
            (judge.evaluator_identity(context) for judge in self.judges),
            key=lambda member: (member["judge_models"], member["evaluator_fingerprint"]),
        )
        return identity_of(
            "+".join(sorted({member["evaluator_provider"] for member in members})),
            [model for member in members for model in member["judge_models"]],
            self.rubric,
            self._scored(context),
            {"vote": "majority", "members": [member["evaluator_fingerprint"] for member in members]},
            self.unit,
        )

    def _obstacle(self) -> str | None:
        return next(filter(None, (judge._obstacle() for judge in self.judges)), None)

    def _requests(self, case: Case) -> list[tuple[str, CompletionRequest]]:
        return [request for judge in self.judges for request in judge._requests(case)]

    def _assess(self, case: Case, trace_id: str = "", limits: CallLimits | None = None) -> Assessment:
        identity = self.evaluator_identity(case.context)
        votes: list[Assessment] = []
        for judge in self.judges:
            votes.append(judge._assess(case, trace_id, limits))
            if votes[-1].failure:
                break
            # A vote that is partly paid for is finished even if the run stops.
            limits = limits and replace(limits, stopped=threading.Event())
        last, calls = votes[-1], [call for vote in votes for call in vote.calls]
        by_dimension = () if last.failure else zip(*(vote.judgment.dimensions for vote in votes), strict=True)
        judgment = replace(last.judgment, dimensions=list(map(_majority, by_dimension)), **identity)
        unreadable = last.unreadable if all(vote.unreadable for vote in votes) else None
        return Assessment(_with_tokens(judgment, calls), calls, last.failure, unreadable)


def _majority(scores: Sequence[DimensionScore]) -> DimensionScore:
    ((verdict, votes),) = Counter(score.verdict for score in scores).most_common(1)
    return DimensionScore(
        scores[0].name,
        verdict if 2 * votes > len(scores) else Verdict.UNCLEAR,
        "\n".join(f"{score.judge_model} ({score.verdict.name}): {score.reasoning}" for score in scores),
        "ensemble",
    )


def _ended(call: Trace) -> Trace:
    now = max(utc_now(), call.started_at)
    return replace(call, ended_at=now, latency_ms=(now - call.started_at).total_seconds() * 1000)


def _with_tokens(judgment: Judgment, calls: Sequence[Trace]) -> Judgment:
    answered = [call for call in calls if not call.error]
    return replace(
        judgment,
        input_tokens=known_total([call.input_tokens for call in answered]),
        output_tokens=known_total([call.output_tokens for call in answered]),
    )
