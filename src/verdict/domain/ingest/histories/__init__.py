"""Turning coding agents' transcripts into traces and runs."""
