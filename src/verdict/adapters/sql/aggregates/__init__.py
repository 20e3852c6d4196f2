"""Rollups, and the reads that need numbers only."""
