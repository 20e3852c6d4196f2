"""Other tools' telemetry. Each source is a small translator over one reader of messages and one of usage."""
