"""Coding-agent histories: what a transcript says, which file is credited with it, and the runs that result."""
