"""Trying a model, a prompt or code on recorded calls."""
