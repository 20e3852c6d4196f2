"""Every score, and each over time with its worst examples."""

from datetime import timedelta

from litestar import get
from litestar.params import FromQuery
from litestar.response import Template

from verdict.domain.aggregates import Days
from verdict.domain.errors import InputError
from verdict.domain.scores.score import Kind
from verdict.domain.scores.summaries import ScoreHistory, ScoreSummary
from verdict.domain.traces.filters import SCORE_PREFIX, term_text
from verdict.domain.values import count, iso, utc_now
from verdict.entrypoints.web.charts import TONES, Chart, Plot, Slot
from verdict.entrypoints.web.context import InjectedPage, PageContext
from verdict.entrypoints.web.links import days_of


@get("/evaluate/scores")
async def page(
    context: InjectedPage,
    name: FromQuery[str] = "",
    q: FromQuery[str] = "",
    period: FromQuery[str] = "",
    category: FromQuery[str] = "",
) -> Template:
    """`name` is the key of the series to open, by default the first that has scores."""
    scores, tenant_id = context.services.scores, context.tenant_id
    days = days_of(period) if period else await context.services.reports.fitting_days(tenant_id)
    during = Days.ending(utc_now().date(), days) if days else None
    shown = {"q": q, "period": str(days or "all"), "category": category, "name": name}
    try:
        summaries = await scores.summaries(tenant_id, q, during)
        key = name or next((each.key for each in summaries if each.count), "")
        history = await scores.history(tenant_id, key, q, during, category or None) if key else None
    except InputError as error:
        return context.render("scores.html", 400, problem=str(error), summaries=[], history=None, **shown)
    examples = [each.answer_trace_id for each in history.examples if each.answer_trace_id] if history else []
    rows = await context.services.explore.rows(tenant_id, examples)
    return context.render(
        "scores.html",
        200,
        problem=None,
        summaries=summaries,
        history=history,
        question=history and await scores.question(tenant_id, history.summary.key),
        charts=_charts(context, history, q) if history else [],
        calls={row.trace.trace_id: row for row in rows},
        all_worst=history
        and context.traces(q, during.query if during else "", _worst(history.summary, category)),
        **shown,
    )


def _worst(summary: ScoreSummary, category: str = "") -> str:
    """A filter for the calls with a bad flag, a number on the bad side of the mean, or this category."""
    field = SCORE_PREFIX + summary.key
    if summary.kind is Kind.FLAG:
        return term_text(field, str(summary.lower_is_better).lower())
    if summary.mean is not None:
        return term_text(field, f"{summary.mean:.6g}", ">=" if summary.lower_is_better else "<=")
    return term_text(field, category) if category else term_text(field, None, "!=")


def _charts(context: PageContext, history: ScoreHistory, query: str) -> list[Chart]:
    summary, steps, length = history.summary, history.steps, timedelta(hours=history.step_hours)

    def slots(term: str) -> list[Slot]:
        return [
            Slot(
                f"{step.start.day} {step.start:%b}" + f" {step.start:%H:%M}" * (history.step_hours < 24),
                context.traces(
                    query, f"started_at>={iso(step.start)} started_at<{iso(step.start + length)}", term
                ),
                count(step.count, "score"),
            )
            for step in steps
        ]

    if summary.kind is Kind.CATEGORY:
        names = (each.category for each in summary.categories)
        lines = [
            Plot(name, [step.share(name) for step in steps], tone=tone)
            for name, tone in zip(names, TONES, strict=False)
        ]
        values = Chart("Share of the commonest categories", "percent", slots(_worst(summary)), lines)
    else:
        is_flag = summary.kind is Kind.FLAG
        title = "Share that is true" if is_flag else "Mean"
        line = Plot(title, [step.mean for step in steps])
        values = Chart(title, "percent" if is_flag else "number", slots(_worst(summary)), [line])
    counts = Plot("Scores", [step.count for step in steps], "bars", "soft")
    return [
        values,
        Chart("Scores", "count", slots(term_text(SCORE_PREFIX + summary.key, None, "!=")), [counts]),
    ]


HANDLERS = [page]
