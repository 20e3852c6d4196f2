"""Comparing cohorts of calls: the one implementation behind comparisons, monitors and Inspect."""
