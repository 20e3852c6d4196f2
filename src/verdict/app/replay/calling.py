"""Getting each side's answers, and the judges' verdicts on them, within one budget."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from verdict.app.scores.calling import CallOutcome, Dispatcher, PricedJudge
from verdict.app.scores.scorers import Scorer
from verdict.domain.errors import InputError
from verdict.domain.ports.judge import (
    CallLimits,
    CallStoppedError,
    CompletionRequest,
    CompletionResponse,
    LLMProvider,
)
from verdict.domain.ports.prices import Prices
from verdict.domain.redaction import Redactor
from verdict.domain.replay.model import DEMO_PROVIDER, SIDES, Answer, Pair, ReplaySettings, SideName
from verdict.domain.replay.routes import TARGET_PROVIDER, Route, system_prompt
from verdict.domain.scores.failures import describe, dooms_every_call, rejects_this_request
from verdict.domain.scores.judging import Case, Rubric, RubricDimension, bounded, case_of
from verdict.domain.scores.planning import dearest_call
from verdict.domain.traces.context import REPLAYING, bound
from verdict.domain.traces.messages import prompt_text
from verdict.domain.traces.model import ToolCall, Trace
from verdict.domain.values import Verdict

# Asked in both orders, so a judge that always favours one place makes only ties.
PAIRWISE_RUBRIC = Rubric(
    "pairwise",
    "1",
    (
        RubricDimension(
            "first_is_better",
            "The response holds two answers to the same query, marked [first answer] and [second answer]. PASS if "
            "the first is clearly more correct, helpful and faithful to the instructions. FAIL if the second is "
            "better, or they are about as good.",
        ),
    ),
)
_TOO_LONG = re.compile(
    r"context[_ ](length|window|size)|too (long|large)|input token count|\b413\b", re.IGNORECASE
)
_ERROR_CHARACTERS = 500
_HALF_A_CASE = 29_000


class ReplaySetup(Struct, frozen=True):
    """Settings, with what they name made ready.

    `calls` are a file's, not yet redacted. `version` changes with the targets' code.
    `fallback` is the provider for a model that nothing else places.
    """

    settings: ReplaySettings
    provider_for: Callable[[Route], LLMProvider]
    prices: Prices
    fits_schema: Callable[[Any, dict[str, Any]], bool | None]
    judge: PricedJudge | None = None
    pairwise: PricedJudge | None = None
    scorers: Sequence[Scorer] = ()
    calls: Sequence[Trace] | None = None
    version: str = ""
    fallback: str | None = None


class Question(Struct, frozen=True):
    """A call as one side sends it."""

    pair: Pair
    side: SideName
    route: Route
    request: CompletionRequest

    @property
    def is_billed(self) -> bool:
        """What the user's own code spends, Verdict cannot know."""
        return self.route.provider not in (TARGET_PROVIDER, DEMO_PROVIDER)

    def answered(self, answer: Answer) -> Trace:
        messages = self.request.messages
        return replace(
            answer.as_trace(self.pair.call), raw_messages=messages, prompt_redacted=prompt_text(messages)
        )


class Grading(Struct, frozen=True):
    """A case for a judge, whose verdicts are kept with this side's answer."""

    pair: Pair
    side: SideName
    grader: PricedJudge
    case: Case


class Done(Struct, frozen=True):
    """A job that ended. It has an answer or verdicts, unless it should be tried again in another run."""

    job: Question | Grading
    outcome: CallOutcome
    answer: Answer | None = None
    verdicts: dict[str, bool | None] | None = None


def gradings(
    setup: ReplaySetup, both: tuple[Question, Question], answers: Sequence[Answer]
) -> Iterator[Grading]:
    """What the judges are asked about one pair. Two equal answers need no pairwise verdict."""
    if any(each.error for each in answers):
        return
    pair = both[0].pair
    cases = [case_of(each.answered(said)) for each, said in zip(both, answers, strict=True)]
    if setup.judge:
        for side, case in zip(SIDES, cases, strict=True):
            yield Grading(pair, side, setup.judge, setup.judge.judge._under_one_identity(case))
    if setup.pairwise and cases[0].response != cases[1].response:
        shared = cases[0]
        if system_prompt(both[0].request) != system_prompt(both[1].request):
            # Either side's instructions would favour that side.
            spoken = [each for each in both[0].request.messages if each["role"] != "system"]
            shared = case_of(Trace(raw_messages=spoken))
        said = [bounded(each.response[:_HALF_A_CASE]) for each in cases]
        for side, (first, second) in zip(SIDES, (said, said[::-1]), strict=True):
            response = f"[first answer]\n{first}\n\n[second answer]\n{second}"
            yield Grading(pair, side, setup.pairwise, replace(shared, response=response))


class ReplayCaller(Dispatcher[Question | Grading, Done]):
    """Makes one replay's calls. No tool is ever run: a request for one is the answer."""

    def __init__(self, setup: ReplaySetup, redactor: Redactor) -> None:
        super().__init__(setup.settings.limits)
        self._setup = setup
        self._redactor = redactor

    def _goes_alone(self, job: Question | Grading) -> bool:
        """Each side's first call goes alone, so that a wrong key or model costs next to nothing."""
        return (job.side if isinstance(job, Question) else "judge") not in self._tried

    def ceiling(self, job: Question | Grading) -> float:
        if isinstance(job, Grading):
            return job.grader.ceiling(job.case)
        ceiling = (
            self._setup.prices.cost_usd(dearest_call(job.route.provider, job.request)) if job.is_billed else 0
        )
        if ceiling is None:
            raise InputError(
                f"The model {job.route.model} has no known price, so a budget cannot be kept. "
                "Give its --input-price and --output-price, or --yes in place of --max-cost"
            )
        return ceiling

    def _work(self, job: Question | Grading, limits: CallLimits) -> tuple[Done, CallOutcome]:
        with bound(REPLAYING, True):
            done = self._ask(job, limits) if isinstance(job, Question) else _grade(job, limits)
        return done, done.outcome

    def _ask(self, job: Question, limits: CallLimits) -> Done:
        route = job.route
        blank = Answer(route.provider, route.model)
        try:
            reply = self._setup.provider_for(route).complete(replace(job.request, limits=limits))
        except CallStoppedError:
            raise
        except Exception as error:
            problem = self._redactor.text(describe(error))[:_ERROR_CHARACTERS]
            failed = replace(blank, error=problem)
            if rejects_this_request(error):
                failed = replace(failed, rejected="too_long" if _TOO_LONG.search(problem) else "rejected")
            outcome = CallOutcome(job.side, 0.0, error, f"{route.model}: {problem}")
            return Done(job, outcome, None if dooms_every_call(error) else failed)
        answer = self._answer(job, blank, reply)
        is_free = route.provider == DEMO_PROVIDER
        return Done(job, CallOutcome(job.side, 0.0 if is_free else answer.cost_usd), answer)

    def _answer(self, job: Question, blank: Answer, reply: CompletionResponse) -> Answer:
        """Schemas are checked first, since redaction may turn a valid value into a placeholder."""
        used = Trace(
            provider=blank.provider,
            request_model=blank.model,
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            cached_input_tokens=reply.cached_input_tokens,
        )
        text, redact = reply.refusal or reply.text, self._redactor
        return replace(
            blank,
            text=redact.text(text) if text or not reply.tool_calls else None,
            tool_calls=tuple(
                ToolCall(redact.text(each.name), redact.value(each.arguments)) for each in reply.tool_calls
            ),
            finish_reason=reply.finish_reason and redact.text(reply.finish_reason),
            latency_ms=reply.latency_ms,
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            cost_usd=self._setup.prices.cost_usd(used) if job.is_billed else None,
            invalid_tool_call=self._has_invalid_call(job.request, reply),
            follows_schema=self._follows_schema(job.request, reply),
            unsent=reply.unsent,
        )

    def _has_invalid_call(self, request: CompletionRequest, reply: CompletionResponse) -> bool | None:
        """Whether it asked for a tool that was not offered, or with arguments that the tool does not take."""
        schemas = {each["name"]: each.get("parameters", {}) for each in request.tools}

        def is_invalid(call: ToolCall) -> bool:
            arguments = call.arguments_or_empty
            if call.name not in schemas or not isinstance(arguments, dict):
                return True
            return self._setup.fits_schema(arguments, schemas[call.name]) is False

        return any(map(is_invalid, reply.tool_calls)) if schemas else None

    def _follows_schema(self, request: CompletionRequest, reply: CompletionResponse) -> bool | None:
        if not (schema := (request.response_format or {}).get("json_schema")) or reply.tool_calls:
            return None
        try:
            return self._setup.fits_schema(json.loads(reply.text), schema["schema"])
        except (ValueError, RecursionError):
            return False


def _grade(job: Grading, limits: CallLimits) -> Done:
    assessment, outcome = job.grader.assess(job.case, "", limits)
    verdicts = {
        each.name: None if each.verdict is Verdict.UNCLEAR else each.verdict is Verdict.PASS
        for each in assessment.judgment.dimensions
    }
    return Done(job, outcome, verdicts=None if assessment.failure else verdicts)
