"""Release checks."""

from verdict.domain.drift.releases import ReleaseCheck, Result
from verdict.domain.paging import checked_page_size
from verdict.entrypoints.graphql.api import ANALYSIS, ApiContext, api, query

api.enum(Result, "ReleaseResult")
api.output(
    ReleaseCheck,
    "ReleaseCheck",
    """field value filter=where first_seen last_seen calls result needed final replaced side_by_side
    reference_traces current_traces reference_period current_period cells regressions incident_id differences""",
    "The verdict on one release, prompt version or model. `needed` says why it is INCONCLUSIVE.",
)


@query(ANALYSIS)
async def release_checks(
    context: ApiContext, *, value: str | None = None, filter: str = "", first: int = 20, offset: int = 0
) -> list[ReleaseCheck]:
    """Newest first. Only those asked for by `value` have `differences`."""
    return await context.services.releases.checks(
        context.tenant_id, value, filter, checked_page_size(first), offset
    )
