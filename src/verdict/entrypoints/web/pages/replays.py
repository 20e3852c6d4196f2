"""Replays: starting one after its price, reading its pairs, and the datasets and probes behind them."""

import asyncio
from collections import Counter

from litestar import Response, get
from litestar.exceptions import NotFoundException
from litestar.response import Redirect, Template

from verdict.domain.replay import wording
from verdict.domain.replay.model import left_out_text
from verdict.entrypoints.actions import replays
from verdict.entrypoints.actions.sources import UPLOAD_MEBIBYTES
from verdict.entrypoints.replays import read_upload
from verdict.entrypoints.web.context import InjectedPage, PageContext
from verdict.entrypoints.web.forms import Form, acting_page, follow, render
from verdict.entrypoints.web.pages.incidents import MUTES

PAGE = "replay"
DATASETS = "replay/datasets"
RESULT = "replay/result"

_PAIRS_A_PAGE = 20


async def start(
    context: PageContext, form: Form, preview: replays.PricedReplay | None = None
) -> Template | Redirect:
    services, tenant_id = context.services, context.tenant_id
    if form.job and form.job.result:
        return context.redirect(RESULT, id=getattr(form.job.result, "replay_id", ""))
    is_demo = await services.explore.is_synthetic(tenant_id)
    if is_demo:
        form.setdefault("provider", "demo")
    return render(
        context,
        "replay.html",
        form,
        preview=preview,
        words=wording,
        is_demo=is_demo,
        datasets=await services.datasets.all(tenant_id),
        evaluators=[
            each for each in await services.judge_results.kept(tenant_id) if each.judge.unit == "call"
        ],
        replays=await services.replays.recent(tenant_id),
    )


async def preview(context: PageContext, form: Form) -> Template | Redirect:
    return await start(context, form, await replays.preview_replay(context, _input(form)))


async def run(context: PageContext, form: Form) -> Redirect:
    return await follow(context, PAGE, await replays.run_replay(context, _input(form), form["preview_id"]))


def _input(form: Form) -> replays.ReplayInput:
    names = set(replays.ReplayInput.__struct_fields__) - {"where"}
    # A browser sends each line break of a text area as two characters.
    texts = {name: text.replace("\r\n", "\n") for name, text in form.filled(*names).items() if "\r" in text}
    return form.decoded(
        replays.ReplayInput, *names, **texts, where=None if form["dataset"] else form["where"]
    )


async def result(context: PageContext, form: Form) -> Template:
    services, tenant_id = context.services, context.tenant_id
    if (detail := await services.replays.detail(tenant_id, form["id"])) is None:
        raise NotFoundException("There is no such replay. Old ones are pruned")
    incident = (
        await services.monitors.reads.incident(tenant_id, form["incident"]) if form["incident"] else None
    )
    first = max(0, form.integer("from")) if form["from"] else 0
    pairs = [
        each for each in detail.pairs if not form["metric"] or form["metric"] in each.worse + each.better
    ]
    shown = pairs[first : first + _PAIRS_A_PAGE]
    stored = await services.explore.rows(tenant_id, [each.pair.call.trace_id for each in shown])
    return render(
        context,
        "replay_result.html",
        form,
        replay=detail.replay,
        words=wording,
        pairs=shown,
        total=len(pairs),
        worse=sum(form["metric"] in each.worse if form["metric"] else bool(each.worse) for each in pairs),
        differing=Counter(label for each in detail.pairs for label in each.worse + each.better),
        stored={each.trace.trace_id for each in stored},
        first=first,
        next=first + _PAIRS_A_PAGE if first + _PAIRS_A_PAGE < len(pairs) else None,
        incident=incident if incident and incident.replay_id == form["id"] else None,
        mutes=MUTES,
    )


async def datasets(context: PageContext, form: Form, preview: replays.PricedReplay | None = None) -> Template:
    services, tenant_id = context.services, context.tenant_id
    return render(
        context,
        "datasets.html",
        form,
        preview=preview,
        words=wording,
        left_out_text=left_out_text,
        datasets=await services.datasets.all(tenant_id),
        probes=(await services.scheduling.schedule(tenant_id)).probes,
        monitors={each.name: each for each in await services.monitors.reads.monitors(tenant_id)},
    )


async def add(context: PageContext, form: Form) -> Redirect:
    use, tenant_id, name = context.services.datasets, context.tenant_id, form["name"]
    limit = form.integer("limit") if form["limit"] else None
    if form.attachment:
        calls = await asyncio.to_thread(read_upload, form.attachment.content, form.attachment.name)
        await use.add_file(tenant_id, name, form.attachment.name, calls, limit)
    elif form["traces"]:
        await use.add_traces(tenant_id, name, form["traces"].replace(",", " ").split())
    else:
        await use.add_matching(tenant_id, name, form["where"], limit)
    return context.redirect(DATASETS, done="saved")


async def from_incident(context: PageContext, form: Form) -> Redirect:
    """Makes a dataset of an incident's calls, or finds the one that was made before."""
    use, tenant_id = context.services.datasets, context.tenant_id
    name = f"incident-{form['incident'].removeprefix('inc_')[:8]}"
    if all(each.name != name for each in await use.all(tenant_id)):
        await use.add_incident(tenant_id, name, form["incident"])
    return context.redirect(PAGE, dataset=name, done="dataset")


async def remove(context: PageContext, form: Form) -> Redirect:
    await replays.remove_dataset(context.services, context.tenant_id, form["dataset"])
    return context.redirect(DATASETS, done="removed")


async def preview_probe(context: PageContext, form: Form) -> Template:
    return await datasets(context, form, await replays.preview_probe(context, form["probe"], _input(form)))


async def add_probe(context: PageContext, form: Form) -> Redirect:
    await replays.add_probe(context, form["probe"], _input(form), form["preview_id"])
    return context.redirect(DATASETS, done="scheduled")


async def remove_probe(context: PageContext, form: Form) -> Redirect:
    await replays.remove_probe(context.services, context.tenant_id, form["probe"])
    return context.redirect(DATASETS, done="removed")


@get(f"/{DATASETS}/export")
async def export(context: InjectedPage) -> Response[bytes]:
    name = context.request.query_params.get("name", "")
    lines = await context.services.datasets.export(context.tenant_id, name)
    # Only a stored name gets this far, and those are plain.
    headers = {"Content-Disposition": f'attachment; filename="{name}.jsonl"'}
    return Response(lines, media_type="application/x-ndjson", headers=headers)


HANDLERS = [
    *acting_page(PAGE, start, [preview, run]),
    *acting_page(RESULT, result, []),
    *acting_page(
        DATASETS,
        datasets,
        [add, from_incident, remove, preview_probe, add_probe, remove_probe],
        (UPLOAD_MEBIBYTES + 1) * 2**20,
    ),
    export,
]
