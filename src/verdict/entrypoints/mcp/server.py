"""Offers the tools through the official MCP SDK."""

import inspect
from collections.abc import Awaitable, Callable
from functools import wraps
from importlib.metadata import version
from typing import Any

from verdict.domain.errors import MissingExtraError, VerdictError
from verdict.entrypoints.mcp.replies import NOTICE, reply
from verdict.entrypoints.mcp.tools import Tools
from verdict.entrypoints.services import Services

try:
    from mcp.server.mcpserver import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
    from mcp.types import ToolAnnotations
except ImportError as error:
    raise MissingExtraError("verdict mcp", "mcp") from error

_MAX_ERROR_CHARACTERS = 2_000
_INSTRUCTIONS = f"""\
Verdict records an application's LLM calls (traces) and finds changes in their behaviour. To investigate an alert, \
list the incidents, read one, then read its example calls and the prompt diff that came with it.

A filter is terms separated by spaces, all of which must match: field=value, field!=value, field=a|b, \
latency_ms>2000, started_at>=2026-12-01, tags.NAME=value, score.NAME<3, provider_error=true, a word, -word or \
"a phrase". Fields include model, provider, service_name, step, release, prompt_version, session_id and request_id.

A null is unknown, not zero. A reply with truncated=true was cut where it says so: ask for less. {NOTICE}"""


class _StrictServer(MCPServer):
    """The SDK drops an argument that it does not know, so a misnamed filter would answer for all the calls."""

    async def call_tool(self, name: str, arguments: dict[str, Any], context: Any = None) -> Any:
        for tool in await self.list_tools():
            known = tool.input_schema["properties"]
            if tool.name == name and (unknown := [each for each in arguments if each not in known]):
                message = f"{name} takes {', '.join(known)}. It has no argument {', '.join(unknown)}"
                raise ToolError(message[:_MAX_ERROR_CHARACTERS])
        return await super().call_tool(name, arguments, context)


def mcp_server(services: Services, tenant_id: str) -> MCPServer:
    server = _StrictServer(
        "verdict", instructions=_INSTRUCTIONS, version=version("verdict-llm"), log_level="WARNING"
    )
    hints = ToolAnnotations(read_only_hint=True, destructive_hint=False, open_world_hint=False)
    for name, tool in inspect.getmembers(Tools(services, tenant_id), inspect.iscoroutinefunction):
        server.add_tool(_bounded(tool), name, None, inspect.getdoc(tool), hints, structured_output=False)
    return server


def _bounded(tool: Callable[..., Awaitable[object]]) -> Callable[..., Awaitable[str]]:
    @wraps(tool)
    async def answer(**arguments: Any) -> str:
        try:
            return reply(await tool(**arguments))
        except VerdictError as error:  # the SDK hides the message of any other kind
            raise ToolError(str(error)[:_MAX_ERROR_CHARACTERS]) from error

    return answer
