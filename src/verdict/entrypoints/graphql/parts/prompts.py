"""Prompt versions and their diffs."""

from verdict.domain.prompts.model import Prompt, PromptVersion, VersionDay
from verdict.entrypoints.graphql.api import ANALYSIS, SCAN, ApiContext, api, query

api.output(
    Prompt, "Prompt", "prompt_id service_name step calls versions", "One prompt's versions, oldest first."
)
api.output(
    PromptVersion,
    "PromptVersion",
    """version_id named replaces template settings calls first_seen last_seen error_rate refusal_rate truncation_rate
    average_latency_ms average_input_tokens average_output_tokens average_cost_usd daily filter scores""",
    "The fixed text of a system prompt, with its tools and settings. `{…}` stands for what varies between calls.",
)
api.output(VersionDay, "PromptVersionDay", "day calls")


@query(ANALYSIS)
async def prompts(context: ApiContext, *, filter: str = "") -> list[Prompt]:
    """The prompts of the matching calls, busiest first, with the figures of those calls."""
    return await context.services.prompts.list(context.tenant_id, filter)


@query(SCAN)
async def prompt_diff(context: ApiContext, *, old: str, new: str) -> str:
    """A unified diff of two versions' templates, tools and settings. It is empty if they are the same."""
    return await context.services.prompts.diff(context.tenant_id, old, new)
