"""Deciding what a replay will send and what that costs, before anything is sent."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from verdict.app.replay.calling import Grading, Question, ReplayCaller, ReplaySetup, gradings
from verdict.app.replay.datasets import ReadRequest
from verdict.app.scores.calling import estimate_calls
from verdict.domain.errors import InputError
from verdict.domain.redaction import Redactor
from verdict.domain.replay.model import SIDES, Answer, Pair, Replay, ReplayPreview, Side, left_out_text
from verdict.domain.replay.routes import label, request_for, routes, system_prompt
from verdict.domain.scores.model import FAKE_PROVIDER
from verdict.domain.scores.planning import Estimate, dearest_call, likely_answer
from verdict.domain.traces.model import Trace
from verdict.domain.values import amount, count

Both = tuple[Question, Question]

_UNKNOWN_ANSWER_CHARACTERS = 1200
# More system prompts than this are one template, filled in for each call.
_FEW_PROMPTS = 5


class ReplayPlan(Struct, frozen=True):
    """A replay that is ready to run. `where` is the traffic that its calls stand for."""

    replay: Replay
    key: str
    is_new: bool
    questions: list[Both]
    preview: ReplayPreview
    where: str | None


def questions_for(
    setup: ReplaySetup, pairs: Sequence[Pair], read_request: ReadRequest, redactor: Redactor
) -> tuple[list[Both], dict[str, int]]:
    """Each side's request for each pair, and how many calls are left out for each reason."""
    settings, found, left_out = setup.settings, [], Counter[str]()
    original, candidate = (_redacted(each, redactor) for each in (settings.original, settings.candidate))
    for pair in pairs:
        recorded, taken = read_request(pair.call), routes(settings, pair.call, setup.fallback)
        if isinstance(recorded, str):
            left_out[recorded] += 1
        elif isinstance(taken, str):
            left_out[taken] += 1
        else:
            first = request_for(recorded, pair.call, taken[0], original)
            second = request_for(recorded, pair.call, taken[1], original, candidate)
            found.append(
                (Question(pair, "original", taken[0], first), Question(pair, "candidate", taken[1], second))
            )
    if not found:
        raise InputError(
            f"None of the {count(len(pairs), 'call')} can be replayed: {left_out_text(left_out)}"
        )
    for old, _ in candidate.prompt_edits:
        if not candidate.system_prompt and not any(old in system_prompt(first.request) for first, _ in found):
            raise InputError(f"No system prompt of these calls holds the text to replace: {old[:200]!r}")
    return found, dict(left_out)


def preview_of(
    setup: ReplaySetup, questions: Sequence[Both], source: str, left_out: dict[str, int], redactor: Redactor
) -> ReplayPreview:
    """Raises InputError for whatever would stop the run: a missing key or SDK, or a budget that cannot be kept."""
    settings = setup.settings
    waiting = [each for both in questions for each in both if not each.pair.answer(each.side)]
    graded = [each for both in questions for each in _likely_gradings(setup, both)]
    obstacles = [
        getattr(setup.provider_for(route), "obstacle", None) for route in {each.route for each in waiting}
    ]
    obstacles += [each.obstacle for each in (setup.judge, setup.pairwise) if each]
    if obstacle := min(filter(None, obstacles), default=None):
        raise InputError(obstacle)
    if (budget := settings.limits.max_cost) is not None:
        jobs: list[Question | Grading] = [*waiting, *graded]
        # Otherwise it would pay for one side's answer, and stop before the other's.
        if (dearest := max(map(ReplayCaller(setup, redactor).ceiling, jobs), default=0)) > budget:
            raise InputError(
                f"Nothing was sent. At its token limit one call costs {amount(dearest, 'usd')}, "
                f"which is more than the budget of {amount(budget, 'usd')}"
            )
    return ReplayPreview(
        source,
        redactor.text(label(settings.original, [first.route for first, _ in questions])),
        redactor.text(label(settings.candidate, [second.route for _, second in questions])),
        len(questions),
        2 * len(questions) - len(waiting),
        left_out,
        _estimate(setup, waiting, graded),
        list(_warnings(setup, questions)),
    )


def is_graded(grading: Grading) -> bool:
    answer = grading.pair.answer(grading.side)
    return bool(answer and grading.grader.evaluator.fingerprint in answer.verdicts)


def _redacted(side: Side, redactor: Redactor) -> Side:
    """The recorded prompts are redacted, so a new one is too, and both sides lack the same things."""
    return replace(
        side,
        system_prompt=side.system_prompt and redactor.text(side.system_prompt),
        prompt_edits=tuple((redactor.text(old), redactor.text(new)) for old, new in side.prompt_edits),
    )


def _likely_text(question: Question) -> str:
    return question.pair.call.response_redacted or "." * _UNKNOWN_ANSWER_CHARACTERS


def _likely_gradings(setup: ReplaySetup, both: Both) -> list[Grading]:
    if not (setup.judge or setup.pairwise):
        return []
    answers = [both[0].pair.answer(side) or Answer(text=_likely_text(both[0]) + side) for side in SIDES]
    return [each for each in gradings(setup, both, answers) if not is_graded(each)]


def _estimate(setup: ReplaySetup, waiting: Sequence[Question], graded: Sequence[Grading]) -> Estimate:
    def likely(question: Question) -> Trace:
        tokens = question.pair.call.output_tokens or len(_likely_text(question)) // 4
        return likely_answer(question.route.provider, question.request, tokens)

    calls = [
        (likely(each), dearest_call(each.route.provider, each.request)) for each in waiting if each.is_billed
    ]
    total = estimate_calls(setup.prices, calls)
    for grader in filter(None, (setup.judge, setup.pairwise)):
        total += grader.estimate([each.case for each in graded if each.grader is grader])
    return total


def _warnings(setup: ReplaySetup, questions: Sequence[Both]) -> Iterator[str]:
    settings = setup.settings
    if settings.is_demo:
        yield "The demo's script answers for both sides. No model is called, so this says nothing of a real one."
    if any(each and each.provider == FAKE_PROVIDER for each in (settings.judge, settings.pairwise)):
        yield "The fake judge passes everything without reading it."
    if settings.candidate.target or settings.original.target:
        yield "What a target spends is in neither the estimate nor the budget."
    prompts = {system_prompt(first.request) for first, _ in questions}
    if settings.candidate.system_prompt and len(prompts) > _FEW_PROMPTS:
        yield (
            f"The new system prompt replaces {len(prompts):,} different ones, with whatever was filled into them. "
            "To keep that, edit the prompt instead."
        )
