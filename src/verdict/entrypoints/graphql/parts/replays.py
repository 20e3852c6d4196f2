"""Datasets, replays and probes. Only an operator names a base URL, a file on the server or code."""

import asyncio

from msgspec import Struct

from verdict.app.replay.replays import ReplayDetail
from verdict.domain.errors import InputError
from verdict.domain.jobs import Job
from verdict.domain.paging import PAGE_SIZE
from verdict.domain.replay.model import Answer, Dataset, MonthlyCost, Probe, Replay, ReplayPreview
from verdict.domain.replay.results import RankedPair
from verdict.domain.traces.messages import latest_user_message, message_text
from verdict.entrypoints.actions import replays
from verdict.entrypoints.graphql.api import ANALYSIS, READ, RECORD, SCAN, ApiContext, api, mutation, query
from verdict.entrypoints.graphql.connections import Connection, declare_connection, sliced
from verdict.entrypoints.replays import read_upload


class LeftOut(Struct, frozen=True):
    reason: str
    calls: int


api.enum(Replay, "ReplayResult", field="result")
api.input(
    replays.ReplayInput,
    "ReplayInput",
    """dataset filter=where limit model provider system_prompt replace_text replace_with original_model
    original_provider evaluator pairwise margin max_cost_usd=max_cost input_price output_price""",
    "Keys come from the server's environment. Prices, for a model that has none, are USD per million tokens.",
)
api.output(LeftOut, "LeftOutCalls", "reason calls")
api.output(Dataset, "Dataset", "name source calls filter=where created_at", "A named, fixed set of calls.")
api.output(replays.PricedReplay, "ReplayPreview", "preview_id plan")
api.output(ReplayPreview, "ReplayPlan", "source original candidate pairs answered estimate warnings")
api.output(MonthlyCost, "MonthlyCost", "calls original_usd candidate_usd")
api.output(
    Replay,
    "Replay",
    """replay_id result summary status reason source original candidate pairs pairs_needed margin cells untested
    warnings monthly_cost cost_usd uncosted_calls probe started_at updated_at""",
    "Its cells have the original as the reference, and the candidate as the current side.",
)
api.output(ReplayDetail, "ReplayDetail", "replay replay.differences")
api.output(RankedPair, "ReplayPair", "pair.call.trace_id pair.original pair.candidate worse better")
api.output(
    Answer,
    "ReplayAnswer",
    """provider model text tool_calls finish_reason error latency_ms input_tokens output_tokens cost_usd
    invalid_tool_call follows_schema scores""",
)
api.output(Probe, "Probe", "name dataset model.model model.provider max_cost_usd=limits.max_cost")
declare_connection(RankedPair, "ReplayPair")


@api.field(Dataset)
@api.field(Replay)
@api.field(ReplayPreview)
def left_out(owner: Dataset | Replay | ReplayPreview) -> list[LeftOut]:
    """The calls that cannot be replayed, by reason."""
    return [LeftOut(*each) for each in owner.left_out.items()]


@api.field(RankedPair, RECORD)
def question(ranked: RankedPair) -> str | None:
    """The user's last message."""
    call = ranked.pair.call
    asked = latest_user_message(messages := call.raw_messages or [])
    return call.prompt_redacted if asked is None else message_text(messages[asked])


@api.field(ReplayDetail, RECORD)
async def pairs(
    detail: ReplayDetail, *, first: int = PAGE_SIZE, after: str | None = None
) -> Connection[RankedPair]:
    """Worst first."""
    return sliced(detail.pairs, first, after)


@query(READ)
async def datasets(context: ApiContext) -> list[Dataset]:
    """The datasets, by name."""
    return await context.services.datasets.all(context.tenant_id)


@query(SCAN)
async def dataset_export(context: ApiContext, *, name: str) -> str:
    """A dataset as JSON Lines, for `verdict replay --dataset FILE`."""
    return (await context.services.datasets.export(context.tenant_id, name)).decode()


@query(READ, name="replays")
async def recent_replays(context: ApiContext, *, probe: str | None = None) -> list[Replay]:
    """The latest replays that people started, or else a probe's runs. Newest first."""
    return await context.services.replays.recent(context.tenant_id, probe)


@query(ANALYSIS)
async def replay(context: ApiContext, *, replay_id: str) -> ReplayDetail | None:
    """One replay, with its pairs and how the answers changed."""
    return await context.services.replays.detail(context.tenant_id, replay_id)


@query(READ)
async def probes(context: ApiContext) -> list[Probe]:
    """The scheduled probes. What one found is in the monitor `probe.NAME`."""
    return list((await context.services.scheduling.schedule(context.tenant_id)).probes)


@mutation(ANALYSIS)
async def add_dataset(
    context: ApiContext,
    *,
    name: str,
    filter: str | None = None,
    incident_id: str | None = None,
    trace_ids: list[str] | None = None,
    content: bytes | None = None,
    limit: int | None = None,
    replace: bool = False,
) -> Dataset:
    """Makes a dataset from a filter, an incident, traces, or the `content` of a JSON Lines or CSV file."""
    use, tenant_id = context.services.datasets, context.tenant_id
    if sum(each is not None for each in (filter, incident_id, trace_ids, content)) != 1:
        raise InputError("Give one of filter, incidentId, traceIds and content")
    if content is not None:
        calls = await asyncio.to_thread(read_upload, content, "The upload")
        return await use.add_file(tenant_id, name, "that was uploaded", calls, limit, replace=replace)
    if incident_id is not None:
        return await use.add_incident(tenant_id, name, incident_id, limit, replace=replace)
    if trace_ids is not None:
        return await use.add_traces(tenant_id, name, trace_ids, replace=replace)
    return await use.add_matching(tenant_id, name, filter or "", limit, replace=replace)


@mutation(SCAN)
async def remove_dataset(context: ApiContext, *, name: str) -> list[Dataset]:
    """Removes a dataset, and gives those that are left. Its traces and its replays stay."""
    await replays.remove_dataset(context.services, context.tenant_id, name)
    return await datasets(context)


@mutation(ANALYSIS)
async def preview_replay(context: ApiContext, *, settings: replays.ReplayInput) -> replays.PricedReplay:
    """What a replay would send and cost. It calls nothing."""
    return await replays.preview_replay(context, settings)


@mutation(ANALYSIS)
async def run_replay(
    context: ApiContext, *, settings: replays.ReplayInput, preview_id: str | None = None
) -> Job:
    """Runs a previewed replay. The result is a ReplayOutcome."""
    return await replays.run_replay(context, settings, preview_id)


@mutation(ANALYSIS)
async def preview_probe(
    context: ApiContext, *, name: str, settings: replays.ReplayInput
) -> replays.PricedReplay:
    """What a probe's first run would cost. Each later run costs half. It needs a dataset and a model."""
    return await replays.preview_probe(context, name, settings)


@mutation(ANALYSIS)
async def add_probe(
    context: ApiContext, *, name: str, settings: replays.ReplayInput, preview_id: str | None = None
) -> Probe:
    """Puts a previewed probe on the schedule."""
    return await replays.add_probe(context, name, settings, preview_id)


@mutation(SCAN)
async def remove_probe(context: ApiContext, *, name: str) -> list[Probe]:
    """Takes a probe off the schedule, and gives those that are left."""
    await replays.remove_probe(context.services, context.tenant_id, name)
    return await probes(context)
