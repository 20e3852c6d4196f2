from verdict.entrypoints.cli.telemetry import api_command

command = api_command(
    "datadog",
    "Import from Datadog LLM Observability. Needs DD_API_KEY and DD_APP_KEY.",
    cloud="https://api.datadoghq.com",
    url_variables=("DD_SITE",),
    project_help="Only this ML application.",
    needs_project=False,
)
