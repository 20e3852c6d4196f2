"""From other tools' spans to calls and agent runs, in whatever order and pieces the spans arrive."""
