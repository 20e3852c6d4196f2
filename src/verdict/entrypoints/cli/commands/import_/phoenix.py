from verdict.entrypoints.cli.telemetry import api_command

command = api_command(
    "phoenix",
    "Import from Phoenix. Sends PHOENIX_API_KEY if it is set.",
    cloud=None,
    project_help="The name or the ID of the project.",
)
