"""Paging through the vendors' APIs."""
