"""Evaluation: judges, structural checks and semantic drift."""
