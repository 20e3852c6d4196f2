"""What an imported file can be said to be."""

_TOOLS = ("otlp", "langfuse", "langsmith", "datadog", "phoenix", "opik", "mlflow")

FILE_FORMATS = ("auto", *_TOOLS, "voice", "verdict", "table")
