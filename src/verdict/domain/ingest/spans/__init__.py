"""Turning other tools' spans into traces and runs."""
