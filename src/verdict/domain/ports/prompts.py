"""Reading prompt versions."""

from collections.abc import Collection
from typing import Protocol

from verdict.domain.prompts.model import PromptVersion, Scope, VersionText
from verdict.domain.traces.filters import Filter


class PromptRepository(Protocol):
    """Each read first finds the versions of the calls that arrived since the last."""

    async def figures(self, tenant_id: str, where: Filter) -> dict[tuple[Scope, str], PromptVersion]:
        """The figures of each version among the matching calls, in each step, without its template."""

    async def texts(self, tenant_id: str, version_ids: Collection[str]) -> list[VersionText]:
        """The templates of these versions. One that no call has is left out."""
