"""Judging traces, and measuring the judge."""
