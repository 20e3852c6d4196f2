"""Agent runs in SQL."""
