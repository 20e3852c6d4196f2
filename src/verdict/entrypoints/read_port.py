"""The stable way for another package in this process to read one agent run."""

from typing import Protocol, runtime_checkable

from verdict.domain.runs.model import AgentRunBundle
from verdict.domain.runs.read_v1 import AgentRunRead, VerdictReadError, agent_run_read_to_json, read_of
from verdict.domain.values import is_id


@runtime_checkable
class VerdictReadPort(Protocol):
    """The interface for reading one agent run."""

    def get_agent_run(self, *, tenant_id: str, run_id: str) -> AgentRunRead | None:
        """The run, or None if this tenant does not have it. The caller must have authorized `tenant_id`."""


class _RunStorage(Protocol):
    def get_agent_run_bundle(self, tenant_id: str, run_id: str) -> AgentRunBundle | None: ...


class StorageVerdictReadPort:
    """Reads agent runs from a storage, which it never closes."""

    def __init__(self, storage: _RunStorage) -> None:
        self._storage = storage

    def get_agent_run(self, *, tenant_id: str, run_id: str) -> AgentRunRead | None:
        if not (is_id(tenant_id) and is_id(run_id)):
            raise VerdictReadError("invalid_query")
        try:
            bundle = self._storage.get_agent_run_bundle(tenant_id, run_id)
        except Exception:  # its message could name a host or a path
            raise VerdictReadError("read_unavailable") from None
        if bundle is None:
            return None
        try:
            read = read_of(bundle)
        except (AttributeError, TypeError, ValueError):
            raise VerdictReadError("invalid_read_model") from None
        if (read.tenant_id, read.run_id) != (tenant_id, run_id):
            raise VerdictReadError("invalid_read_model")
        agent_run_read_to_json(read)  # what is returned can always be serialized
        return read
