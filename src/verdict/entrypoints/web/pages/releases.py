"""The verdict on each release, prompt version and model."""

from litestar import get
from litestar.params import FromQuery
from litestar.response import Template

from verdict.domain.drift.releases import THRESHOLDS, ReleaseCheck
from verdict.domain.traces.filters import term_text
from verdict.entrypoints.web.context import InjectedPage
from verdict.entrypoints.web.links import Drill

# Each is checked as the page is made.
_ON_A_PAGE = 10


@get("/monitor/releases")
async def releases(context: InjectedPage, name: FromQuery[str] = "", offset: FromQuery[int] = 0) -> Template:
    checks = await context.services.releases.checks(context.tenant_id, name or None, "", _ON_A_PAGE, offset)

    def drill(check: ReleaseCheck) -> Drill:
        own, old = term_text(check.field, check.value), term_text(check.field, check.value, "!=")
        reference, current = (
            f"{terms} started_at>={period.first.isoformat()} started_at<={period.last.isoformat()}"
            if period
            else terms
            for terms, period in ((old, check.reference_period), (own, check.current_period))
        )
        return Drill(context.url, check.where, reference=reference, current=current, thresholds=THRESHOLDS)

    older = offset + _ON_A_PAGE if len(checks) == _ON_A_PAGE else None
    return context.render(
        "releases.html", checks=checks, name=name, offset=offset, older=older, drill_of=drill
    )


HANDLERS = [releases]
