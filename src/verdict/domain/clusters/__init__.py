"""Grouping traces by what they are about."""
