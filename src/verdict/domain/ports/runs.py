from collections.abc import AsyncIterator
from typing import Protocol

from verdict.domain.agent_run import AgentRunBundle


class RunReads(Protocol):
    async def bundle(self, tenant_id: str, run_id: str) -> AgentRunBundle | None:
        """The whole run, with turns and events in order."""

    def stream(self, tenant_id: str) -> AsyncIterator[AgentRunBundle]: ...
