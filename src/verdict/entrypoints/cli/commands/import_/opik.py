from verdict.entrypoints.cli.telemetry import api_command

command = api_command(
    "opik",
    "Import from Opik. Sends OPIK_API_KEY and OPIK_WORKSPACE if they are set.",
    cloud="https://www.comet.com/opik/api",
    url_variables=("OPIK_URL_OVERRIDE",),
    project_help="The name of the project.",
    page_size=500,
)
