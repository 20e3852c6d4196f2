"""Judgments and labels in SQL."""
