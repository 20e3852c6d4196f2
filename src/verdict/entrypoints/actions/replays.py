"""Starting replays and probes. Nothing is sent or paid for before its cost was previewed.

A visitor names no code, file or address: `ReplayInput` has no field for one.
"""

from msgspec import Struct
from msgspec.structs import replace

from verdict.app.replay.calling import ReplaySetup
from verdict.domain.errors import InputError
from verdict.domain.jobs import Job
from verdict.domain.replay.model import (
    DEFAULT_MARGIN,
    Probe,
    ReplayPreview,
    ReplaySettings,
    ReplayStarted,
    Side,
)
from verdict.domain.scores.planning import JudgeSettings, RunLimits
from verdict.domain.values import Progress
from verdict.entrypoints.actions.judging import Approved
from verdict.entrypoints.context import RequestContext
from verdict.entrypoints.replays import PricesOr, pairwise_judge, replay_setup
from verdict.entrypoints.services import Services


class ReplayInput(Struct, frozen=True):
    """A replay as a visitor may ask for it: of a dataset or a filter, on a model, a provider or a prompt.

    `evaluator` names a kept one. With `pairwise`, its models also say which answer of each pair is better.
    The prices are US dollars for a million tokens, for a model without a known price.
    """

    dataset: str | None = None
    where: str | None = None
    limit: int | None = None
    model: str | None = None
    provider: str | None = None
    system_prompt: str | None = None
    replace_text: str | None = None
    replace_with: str | None = None
    original_model: str | None = None
    original_provider: str | None = None
    evaluator: str | None = None
    pairwise: bool = False
    margin: float = DEFAULT_MARGIN
    max_cost: float | None = None
    input_price: float | None = None
    output_price: float | None = None


class PricedReplay(Struct, frozen=True):
    """What a replay would send and cost, and the ID that approves it."""

    preview_id: str
    plan: ReplayPreview


async def preview_replay(context: RequestContext, asked: ReplayInput) -> PricedReplay:
    plan = await context.services.replays.plan(context.tenant_id, await _setup(context, asked))
    approved = Approved(plan.preview.estimate.most_usd)
    return PricedReplay(await context.offer("replay", asked, approved, plan.preview.pairs), plan.preview)


async def run_replay(context: RequestContext, asked: ReplayInput, preview_id: str | None) -> Job:
    """Spends no more than the preview said."""
    approval = await context.approval("replay", asked, preview_id, Approved)
    setup, replays = await _setup(context, asked), context.services.replays
    limits = approval.limits.applied_to(setup.settings.limits)
    setup = replace(setup, settings=replace(setup.settings, limits=limits))

    async def work(show: Progress) -> ReplayStarted:
        plan = await replays.plan(context.tenant_id, setup)
        return ReplayStarted((await replays.run(context.tenant_id, setup, plan, show)).replay_id)

    return await context.start("run_replay", "Run a replay", work, approval.preview_id)


async def remove_dataset(services: Services, tenant_id: str, name: str) -> None:
    scheduled = (await services.scheduling.schedule(tenant_id)).probes
    if probe := next((each.name for each in scheduled if each.dataset == name), None):
        raise InputError(f"The probe {probe} uses this dataset. Remove that first")
    await services.datasets.remove(tenant_id, name)


async def preview_probe(context: RequestContext, name: str, asked: ReplayInput) -> PricedReplay:
    plan = await context.services.probes.preview(context.tenant_id, await _probe(context, name, asked))
    approved = Approved(plan.estimate.most_usd)
    return PricedReplay(await context.offer("probe", (name, asked), approved, plan.pairs), plan)


async def add_probe(context: RequestContext, name: str, asked: ReplayInput, preview_id: str | None) -> Probe:
    approval = await context.approval("probe", (name, asked), preview_id, Approved)
    probe = await _probe(context, name, asked)
    await context.use_preview(approval.preview_id)
    probe = replace(probe, limits=approval.limits.applied_to(probe.limits))
    await save_probe(context.services, context.tenant_id, probe)
    return probe


async def save_probe(services: Services, tenant_id: str, probe: Probe) -> None:
    """A probe that asks another model or dataset than before starts from a new baseline."""
    before = await services.scheduling.set_probe(tenant_id, probe.name, probe)
    if before and (before.dataset, before.model, before.judge) != (probe.dataset, probe.model, probe.judge):
        await services.probes.forget(tenant_id, probe.name)


async def remove_probe(services: Services, tenant_id: str, name: str) -> None:
    if not await services.scheduling.set_probe(tenant_id, name, None):
        raise InputError(f"No probe is named {name[:80]!r}. List them with: verdict probe list")
    await services.probes.forget(tenant_id, name)


async def _judge(context: RequestContext, asked: ReplayInput) -> JudgeSettings | None:
    if asked.evaluator:
        return (await context.services.judge_results.kept_as(context.tenant_id, asked.evaluator)).judge
    if asked.pairwise:
        raise InputError("Choose an evaluator, whose models will judge the pairs")
    return None


async def _setup(context: RequestContext, asked: ReplayInput) -> ReplaySetup:
    edits = ((asked.replace_text, asked.replace_with or ""),) if asked.replace_text else ()
    judge = await _judge(context, asked)
    settings = ReplaySettings(
        Side(asked.model, asked.provider, system_prompt=asked.system_prompt, prompt_edits=edits),
        Side(asked.original_model, asked.original_provider),
        dataset=asked.dataset,
        where=asked.where,
        limit=asked.limit,
        margin=asked.margin,
        judge=judge,
        pairwise=pairwise_judge(judge) if judge and asked.pairwise else None,
        limits=RunLimits(max_cost=asked.max_cost),
    )
    return replay_setup(settings, PricesOr.of(context.services.prices, asked.input_price, asked.output_price))


async def _probe(context: RequestContext, name: str, asked: ReplayInput) -> Probe:
    if not asked.dataset or asked.system_prompt or asked.replace_text or asked.pairwise:
        raise InputError(
            "A probe sends a dataset as it is to one model, with no new prompt and no pairwise judge"
        )
    model, limits = Side(asked.model, asked.provider), RunLimits(max_cost=asked.max_cost)
    judge = await _judge(context, asked)
    return Probe(name, asked.dataset, model, judge, limits, asked.input_price, asked.output_price)
