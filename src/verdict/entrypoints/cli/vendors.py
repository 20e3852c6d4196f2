"""The commands that import from other tools' APIs."""

from typing import Any

import click

from verdict.domain.ingest.formats import VendorQuery
from verdict.entrypoints.cli import options
from verdict.entrypoints.cli.importing import run_telemetry_import
from verdict.entrypoints.cli.output import warn
from verdict.entrypoints.cli.running import store_command
from verdict.entrypoints.services import Services


def _api_command(
    vendor: str,
    description: str,
    *,
    cloud: str | None,
    url_variables: tuple[str, ...] = (),
    project_help: str,
    needs_project: bool = True,
    page_size: int = 100,
) -> click.Command:
    base_url: dict[str, Any] = {"default": cloud, "show_default": True} if cloud else {"required": True}
    also = f" Also {url_variables[0]}." if url_variables else ""

    @click.command(
        vendor, help=f"{description}\n\nAfter an interruption, the same command continues where it stopped."
    )
    @click.option(
        "--from",
        "start",
        required=True,
        **options.TIME,
        help="Import calls from this time on. It is UTC unless it names a zone.",
    )
    @click.option("--to", "end", required=True, **options.TIME, help="Import calls before this time.")
    @click.option("--project", required=needs_project, help=project_help)
    @click.option(
        "--base-url", envvar=url_variables, metavar="URL", help=f"The server's address.{also}", **base_url
    )
    @click.option(
        "--page-size",
        type=click.IntRange(min=1),
        default=page_size,
        show_default=True,
        help="How many records to ask for in each request.",
    )
    @click.option(
        "--timeout",
        "timeout_seconds",
        type=click.FloatRange(0, 86_400, min_open=True),
        default=30,
        show_default=True,
        help="Seconds to wait for each request.",
    )
    @options.source_scope
    @options.redaction_rules
    @options.prices
    @store_command(create=True, blocking=True, tenant=options.import_tenant_id)
    @options.always_json
    async def command(services: Services, tenant_id: str | None, source_scope: str, **query: Any) -> None:
        from verdict.adapters.importers.api_reader import ApiReader

        reader = ApiReader(VendorQuery(vendor=vendor, **query), source_scope, warn)
        items = reader.items(await services.telemetry.place(tenant_id, reader.name))
        await run_telemetry_import(services, vendor, items, tenant_id, source_scope, reader.stop)

    return command


API_COMMANDS = [
    _api_command(
        "datadog",
        "Import from Datadog LLM Observability. Needs DD_API_KEY and DD_APP_KEY.",
        cloud="https://api.datadoghq.com",
        url_variables=("DD_SITE",),
        project_help="Import only this ML application.",
        needs_project=False,
    ),
    _api_command(
        "langfuse",
        "Import from Langfuse. Needs LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY.",
        cloud="https://cloud.langfuse.com",
        url_variables=("LANGFUSE_BASE_URL", "LANGFUSE_HOST", "LANGFUSE_BASEURL"),
        project_help="The service name for calls that have none. The keys choose the project.",
        needs_project=False,
    ),
    _api_command(
        "langsmith",
        "Import from LangSmith. Needs LANGSMITH_API_KEY.",
        cloud="https://api.smith.langchain.com",
        url_variables=("LANGSMITH_ENDPOINT", "LANGCHAIN_ENDPOINT"),
        project_help="The name or the ID of the project.",
    ),
    _api_command(
        "opik",
        "Import from Opik. Sends OPIK_API_KEY and OPIK_WORKSPACE if they are set.",
        cloud="https://www.comet.com/opik/api",
        url_variables=("OPIK_URL_OVERRIDE",),
        project_help="The name of the project.",
        page_size=500,
    ),
    _api_command(
        "phoenix",
        "Import from Phoenix. Sends PHOENIX_API_KEY if it is set.",
        cloud=None,
        project_help="The name or the ID of the project.",
    ),
]
