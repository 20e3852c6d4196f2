"""What an imported file can be said to be."""

# Each names a module of `adapters/importers/telemetry/vendors`. A record goes to the first that recognises it.
VENDORS = ("langfuse", "langsmith", "datadog", "phoenix", "opik", "mlflow")

FILE_FORMATS = ("auto", "otlp", *VENDORS, "voice", "verdict", "table")
