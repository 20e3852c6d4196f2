"""Finding and reading the transcripts of Claude Code and Codex."""
