"""The cluster registry in SQL."""
