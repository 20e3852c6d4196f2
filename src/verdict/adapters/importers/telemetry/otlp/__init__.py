"""OTLP: its encodings, and the dialects in which instrumentations describe a model call."""
