"""The rows of an agent run's four tables."""

from verdict.adapters.sql.rows import RowCodec
from verdict.domain.agent_run import AgentEvent, AgentRun, AgentTurn, SourceSession

SESSION = RowCodec(SourceSession)
RUN = RowCodec(AgentRun)
TURN = RowCodec(AgentTurn)
EVENT = RowCodec(AgentEvent)
