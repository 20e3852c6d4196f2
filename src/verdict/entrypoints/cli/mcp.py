"""The `mcp` command."""

import click

from verdict.entrypoints.cli import options


@click.command("mcp")
@options.storage
@options.tenant_id
def mcp_command(storage: str, tenant_id: str) -> None:
    """Let a coding assistant read incidents and calls.

    It is a read-only MCP server on standard input and output, which the assistant starts itself.
    """
    from verdict.entrypoints.cli.running import with_services
    from verdict.entrypoints.mcp.server import mcp_server

    with_services(storage, lambda services: mcp_server(services, tenant_id).run_stdio_async())
