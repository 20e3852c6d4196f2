"""Judges, judgments and labels."""
