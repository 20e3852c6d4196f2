"""Each prompt's versions side by side, and the diff of two."""

from datetime import timedelta

from litestar import get
from litestar.params import FromQuery
from litestar.response import Template

from verdict.domain.errors import InputError
from verdict.domain.prompts.model import FIELD, Prompt
from verdict.domain.traces.filters import any_of_text
from verdict.entrypoints.web.charts import TONES, Chart, Plot, Slot
from verdict.entrypoints.web.context import InjectedPage, PageContext

_MOST_DAYS = 90


@get("/monitor/prompts")
async def page(
    context: InjectedPage,
    q: FromQuery[str] = "",
    prompt: FromQuery[str] = "",
    old: FromQuery[str] = "",
    new: FromQuery[str] = "",
) -> Template:
    """Opens `prompt`, else the one with the version `new`, else the busiest. By default it shows the last edit."""
    use_case, tenant_id = context.services.prompts, context.tenant_id
    prompts: list[Prompt] = []
    opened = diff = problem = None
    try:
        prompts = await use_case.list(tenant_id, q)
        wanted = [each for each in prompts if each.prompt_id == prompt]
        wanted += (each for each in prompts for version in each.versions if version.version_id == new)
        opened = next(iter(wanted or prompts), None)
        versions = {each.version_id: each for each in opened.versions} if opened else {}
        new = new or next(reversed(versions), "")
        if new in versions and versions[new].template:
            old = old or versions[new].replaces or ""
        diff = await use_case.diff(tenant_id, old, new) if old and new else None
    except InputError as error:
        problem = str(error)
    return context.render(
        "prompts.html",
        400 if problem else 200,
        q=q,
        prompts=prompts,
        opened=opened,
        old=old,
        new=new,
        diff=diff,
        problem=problem,
        chart=opened and _chart(context, opened, q),
    )


def _chart(context: PageContext, prompt: Prompt, query: str) -> Chart:
    first, last = prompt.versions[0].first_seen.date(), max(each.last_seen for each in prompt.versions).date()
    days = [last - timedelta(back) for back in reversed(range(min((last - first).days + 1, _MOST_DAYS)))]
    newest = prompt.versions[::-1]
    groups = [*([each] for each in newest[: len(TONES) - 1]), newest[len(TONES) - 1 :]]
    series = []
    for group, tone in zip(filter(None, groups), TONES, strict=False):
        calls = [{each.day: each.calls for each in version.daily} for version in group]
        name = group[0].version_id if len(group) == 1 else "earlier versions"
        series.append(Plot(name, [sum(each.get(day, 0) for each in calls) for day in days], "bars", tone))
    slots = []
    for day in days:
        used = [each.version_id for each in newest if each.first_seen.date() <= day <= each.last_seen.date()]
        link = context.traces(query, any_of_text(FIELD, used), f"started_at={day}") if used else None
        slots.append(Slot(f"{day.day} {day:%b}", link))
    return Chart("Calls by version", "count", slots, series[::-1])


HANDLERS = [page]
