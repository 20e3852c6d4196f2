"""Verdict beside its peers. docs/performance.md has the figures and the method."""
