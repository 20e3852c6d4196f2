"""Agent runs and their findings."""
