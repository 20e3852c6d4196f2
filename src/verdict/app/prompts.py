"""Listing prompt versions, and showing how two differ."""

from msgspec.structs import asdict, replace

from verdict.app.scores.scores import Scores
from verdict.domain.drift.model import Coincidence
from verdict.domain.errors import InputError
from verdict.domain.ports.aggregates import AggregateRepository
from verdict.domain.ports.prompts import PromptRepository
from verdict.domain.prompts.model import FIELD, Prompt, diff_of, prompts_of
from verdict.domain.traces.filters import parse_filter
from verdict.domain.values import clean_text


class Prompts:
    """Lists and compares a tenant's prompt versions."""

    def __init__(self, repository: PromptRepository, aggregates: AggregateRepository, scores: Scores) -> None:
        self._repository = repository
        self._aggregates = aggregates
        self._scores = scores

    async def list(self, tenant_id: str, query: str = "", *, with_scores: bool = True) -> list[Prompt]:
        """The prompts of the calls that match a filter, with the figures of those calls."""
        where = parse_filter(query).for_application()
        versions = await self._repository.figures(tenant_id, where)
        if with_scores and versions and (series := await self._scores.summaries(tenant_id)):
            found = await self._aggregates.scores_by(tenant_id, where, ("service_name", "step", FIELD), tuple)
            for ((service, step), name), version in versions.items():
                totals = found.get((service or None, step or None, name), {})
                own = [
                    replace(each, **asdict(totals[each.key]), waiting=0)
                    for each in series
                    if each.key in totals
                ]
                versions[(service, step), name] = replace(version, scores=own)
        return prompts_of(versions, await self._repository.texts(tenant_id, {each for _, each in versions}))

    async def diff(self, tenant_id: str, old: str, new: str) -> str:
        """A unified diff of two versions' templates, tools and settings. It is empty if they are the same."""
        old, new = clean_text(old), clean_text(new)
        texts = await self._repository.texts(tenant_id, (old, new))
        sides = [[each for each in texts if each.version_id == name] for name in (old, new)]
        for name, side in zip((old, new), sides, strict=True):
            if not side:
                raise InputError(
                    f"No call has the prompt version {name!r}. `verdict prompts` lists the versions"
                )
            if all(each.text is None for each in side):
                raise InputError(
                    f"The calls of {name!r} have no system prompt on record, so it has no template"
                )
        return diff_of(*sides) or ""

    async def with_diff(self, tenant_id: str, found: Coincidence) -> Coincidence:
        """A prompt version that came with a change, together with its diff from the one that it replaced."""
        if found.field != FIELD or found.diff:
            return found
        texts = await self._repository.texts(tenant_id, {found.value, found.replaced or found.value})
        new = [each for each in texts if each.version_id == found.value]
        old = [each for each in texts if each.version_id == found.replaced]
        # Another prompt may have lost more of its share by chance.
        if new and all(each.prompt_id != new[0].prompt_id for each in old):
            earlier = new[0].parent_id or await self._replaced(tenant_id, found.value)
            old = await self._repository.texts(tenant_id, [earlier]) if earlier else old
        if not any(a.scope == b.scope for a in old for b in new):
            return replace(found, replaced=None)
        return replace(found, replaced=old[0].version_id, diff=diff_of(old, new))

    async def _replaced(self, tenant_id: str, version_id: str) -> str | None:
        versions = (
            each for prompt in await self.list(tenant_id, with_scores=False) for each in prompt.versions
        )
        return next((each.replaces for each in versions if each.version_id == version_id), None)
