"""Prompt versions: the fixed text of system prompts, found from the calls."""
