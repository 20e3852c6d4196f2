"""Deleting records in SQL."""
