"""Scores: recording them, and what they add up to."""

from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from verdict.app.scores.scores import RejectedScore, ScoreReceipt
from verdict.domain.ports.traces import TraceRow
from verdict.domain.scores.score import Kind, Score, Series
from verdict.domain.scores.summaries import CategoryCount, ScoredCall, ScoreHistory, ScoreStep, ScoreSummary
from verdict.entrypoints.graphql.api import ANALYSIS, READ, SCAN, ApiContext, api, mutation, query


class ScoreInput(Struct, frozen=True):
    name: str
    value: Any
    trace_id: str | None = None
    request_id: str | None = None
    run_id: str | None = None
    session_id: str | None = None
    source: str | None = None
    comment: str | None = None
    created_at: datetime | None = None


_FIELDS = "trace_id request_id run_id session_id source comment created_at"
_TOTALS = "count mean categories"

api.enum(Kind, "ScoreKind")
api.input(ScoreInput, "ScoreInput", f"name value {_FIELDS}", "Give exactly one of the four IDs.")
api.output(Score, "Score", f"name kind {_FIELDS}")
api.output(ScoreReceipt, "ScoreReceipt", "accepted rejected errors")
api.output(RejectedScore, "RejectedScore", "index error detail")
api.output(Series, "ScoreDefinition", "name kind lower_is_better")
api.output(CategoryCount, "CategoryCount", "category count")
api.output(
    ScoreSummary,
    "ScoreSummary",
    f"key name kind lower_is_better given_by {_TOTALS}",
    "The scores of one name that are counted together. A flag's `mean` is its share of true.",
)
api.output(ScoreStep, "ScoreStep", f"start {_TOTALS}")
api.output(ScoredCall, "ScoreExample", "score target_at first_trace_id")
api.output(ScoreHistory, "ScoreHistory", "summary steps step_hours examples")


@api.field(Score)
def value(score: Score) -> Any:
    """True or false, a number, or a category."""
    return score.value


@api.field(TraceRow, READ, name="scores")
async def trace_scores(row: TraceRow, context: ApiContext) -> list[Score]:
    """The call's own, and those of its request, run and session."""
    return (await context.services.scores.of_calls(context.tenant_id, [row.trace]))[0]


@query(ANALYSIS)
async def scores(context: ApiContext, *, filter: str = "") -> list[ScoreSummary]:
    """Each judge's verdicts stand apart, under a `key` of their own."""
    return await context.services.scores.summaries(context.tenant_id, filter)


@query(ANALYSIS)
async def score_history(
    context: ApiContext, *, key: str, filter: str = "", category: str | None = None
) -> ScoreHistory:
    """A score by the times of its targets, with the worst examples, or the newest of a `category`."""
    return await context.services.scores.history(context.tenant_id, key, filter, category=category)


@mutation(SCAN)
async def record_scores(context: ApiContext, *, scores: list[ScoreInput]) -> ScoreReceipt:
    """The same target, name and source replaces the earlier value. A bad score costs only itself."""
    return await context.services.scores.record(context.tenant_id, list(map(asdict, scores)))


@mutation(READ)
async def define_score(
    context: ApiContext, *, name: str, kind: Kind | None = None, lower_is_better: bool | None = None
) -> Series:
    """What is left out stays as it is."""
    return await context.services.scores.define(context.tenant_id, name, kind, lower_is_better)
