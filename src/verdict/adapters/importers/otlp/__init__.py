"""Reading OpenTelemetry's spans and logs."""
