"""Traces, their messages and spans in SQL."""
