"""Committing new records, together with what is remembered of their source."""
