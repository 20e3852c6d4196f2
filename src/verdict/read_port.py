"""The stable, read-only view of an agent run for packages that depend on Verdict."""

from verdict.domain.runs.findings import AGENT_ANALYSIS_VERSION
from verdict.domain.runs.read_v1 import (
    AGENT_RUN_READ_SCHEMA_VERSION,
    SUPPORTED_AGENT_ANALYSIS_VERSIONS,
    AgentRunRead,
    FindingRead,
    ModelCallRead,
    VerdictReadError,
    agent_run_read_to_json,
)
from verdict.entrypoints.read_port import StorageVerdictReadPort, VerdictReadPort

__all__ = [
    "AGENT_ANALYSIS_VERSION",
    "AGENT_RUN_READ_SCHEMA_VERSION",
    "SUPPORTED_AGENT_ANALYSIS_VERSIONS",
    "AgentRunRead",
    "FindingRead",
    "ModelCallRead",
    "StorageVerdictReadPort",
    "VerdictReadError",
    "VerdictReadPort",
    "agent_run_read_to_json",
]
