"""Cluster versions and assignments in SQL."""
