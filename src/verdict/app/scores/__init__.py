"""Judging traces and labelling them."""
