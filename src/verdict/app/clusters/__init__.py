"""Fitting clusters, activating them, and assigning traces to them."""
