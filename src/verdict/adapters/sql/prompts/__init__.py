"""Prompt versions in SQL."""
