"""Comparing, monitoring and inspecting."""
