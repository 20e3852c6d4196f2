from verdict.entrypoints.cli.telemetry import api_command

command = api_command(
    "langsmith",
    "Import from LangSmith. Needs LANGSMITH_API_KEY.",
    cloud="https://api.smith.langchain.com",
    url_variables=("LANGSMITH_ENDPOINT", "LANGCHAIN_ENDPOINT"),
    project_help="The name or the ID of the project.",
)
