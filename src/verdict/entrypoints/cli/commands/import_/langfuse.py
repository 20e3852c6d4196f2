from verdict.entrypoints.cli.telemetry import api_command

command = api_command(
    "langfuse",
    "Import from Langfuse. Needs LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY.",
    cloud="https://cloud.langfuse.com",
    url_variables=("LANGFUSE_BASE_URL", "LANGFUSE_HOST", "LANGFUSE_BASEURL"),
    project_help="The service name for calls that have none. The keys choose the project.",
    needs_project=False,
)
